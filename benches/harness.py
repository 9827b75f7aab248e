"""Runs contenders in turn, checks that they agree, and prints a table of medians."""

import hashlib
import os
import random
import shlex
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import bson
import pymongo
from bson.codec_options import CodecOptions
from bson.raw_bson import RawBSONDocument

RAW: CodecOptions[RawBSONDocument] = CodecOptions(document_class=RawBSONDocument)


@dataclass
class Contender:
    name: str
    # A command line, or a function for a floor that is measured in this process.
    work: str | Callable[[], object]
    # What it produced, as a value that every contender must share.
    result: Callable[[], object] | None = None
    # How many times as fast as this peer mongopipe should be.
    goal: float | None = None
    seconds: list[float] = field(default_factory=list)
    peak_mb: float = 0


def digest(items: Iterable[bytes | memoryview]) -> tuple[int, int]:
    """How many items there are, and a checksum that ignores their order."""
    count = total = 0
    for item in items:
        count += 1
        total += int.from_bytes(hashlib.blake2b(item, digest_size=8).digest())
    return count, total


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def initiate(port: int) -> None:
    client: pymongo.MongoClient[dict[str, Any]]
    with pymongo.MongoClient("127.0.0.1", port, directConnection=True) as client:
        if "setName" not in client.admin.command("hello"):
            members = [{"_id": 0, "host": f"127.0.0.1:{port}"}]
            client.admin.command("replSetInitiate", {"_id": "rs", "members": members})
        while not client.admin.command("hello")["isWritablePrimary"]:
            time.sleep(0.1)


class Bench:
    def __init__(self, port: int, data: Path, scratch: Path, runs: int) -> None:
        self.uri = f"mongodb://127.0.0.1:{port}/bench"
        self.port, self.data, self.scratch, self.runs = port, data, scratch, runs
        self.out = scratch / "out"
        # Each ratio that has a goal, by its comparison and its peer.
        self.ratios: dict[tuple[str, str], float] = {}
        initiate(port)
        self.client: pymongo.MongoClient[dict[str, Any]] = pymongo.MongoClient(self.uri)
        self.db = self.client.get_database("bench", write_concern=pymongo.WriteConcern("majority"))
        self.time = shutil.which("gtime") or shutil.which("time") or sys.exit("GNU time is needed, for peak memory")
        data.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def second_server(self) -> Iterator["Bench"]:
        port = free_port()
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            flags = f"--replSet rs --bind_ip 127.0.0.1 --nounixsocket --port {port} --dbpath {folder}"
            with subprocess.Popen(
                [os.environ["MONGOPIPE_MONGOD"], *flags.split()], stdout=subprocess.DEVNULL
            ) as server:
                try:
                    yield Bench(port, self.data, self.scratch, self.runs)
                finally:
                    server.kill()

    def dump(self, collection: str) -> Path:
        return self.file(f"{collection}.bson", f"mongopipe export -QUIET -C {collection} -FORMAT bson")

    def file(self, name: str, command: str) -> Path:
        """An input, which is the output of `command` and is kept for later runs."""
        path = self.data / name
        if not path.exists():
            subprocess.run(f"{command} > {path}.part", shell=True, check=True)
            Path(f"{path}.part").rename(path)
        return path

    def sample(self, kind: str, count: int, seed: int = 1) -> Path:
        name = f"{kind}-{count}-{seed}.{'csv' if kind == 'rows' else 'jsonl'}"
        return self.file(name, f"{sys.executable} {Path(__file__).parent}/sample_data.py {kind} {count} {seed}")

    def empty(self, collection: str) -> None:
        """Leaves the server with nothing left over to write, so that one run does not slow the next."""
        self.db.drop_collection(collection)
        self.client.admin.command("fsync")

    def load(self, kind: str) -> None:
        """Fills the collection of that name with its sample, unless it has it."""
        count = {"orders": 300_000, "rows": 500_000}[kind]
        if self.db[kind].estimated_document_count() != count:
            self.empty(kind)
            self.run(f"mongopipe import -C {kind} {self.sample(kind, count)}")
            self.client.admin.command("fsync")

    def raw(self, collection: str, **find: Any) -> Iterable[RawBSONDocument]:
        return cast(Iterable[RawBSONDocument], self.db.get_collection(collection, cast(Any, RAW)).find(**find))

    def stored(self, collection: str, **find: Any) -> tuple[int, int]:
        return digest(document.raw for document in self.raw(collection, **find))

    def dumped(self) -> tuple[int, int]:
        with self.out.open("rb") as file:
            return digest(document.raw for document in bson.decode_file_iter(file, RAW))

    def read_back(self, *flags: str) -> tuple[int, int]:
        """What mongoimport makes of the output, as an independent check of it."""
        self.db.drop_collection("check")
        command = ["mongoimport", "--quiet", self.uri, "-c", "check", "-j", "4", *flags, "--file", str(self.out)]
        subprocess.run(command, check=True)
        stored = self.stored("check")
        self.empty("check")
        return stored

    def run(self, command: str, peak: bool = True) -> tuple[float, float]:
        """Runs a command with its output in `self.out`. Returns seconds and peak megabytes."""
        memory = self.scratch / "memory"
        words = ["sh", "-c", command] if any(mark in command for mark in ("<", " | ")) else shlex.split(command)
        words = [self.time, "-f", "%M", "-o", str(memory), *words] if peak else words
        self.out.unlink(missing_ok=True)
        with self.out.open("wb") as out:
            started = time.perf_counter()
            done = subprocess.run(words, stdout=out, stderr=subprocess.PIPE, stdin=subprocess.DEVNULL, check=False)
            seconds = time.perf_counter() - started
        if done.returncode:
            sys.exit(f"{command}\n{done.stderr.decode()}")
        return seconds, int(memory.read_text()) * 1024 / 1e6 if peak else 0

    def compare(
        self, title: str, contenders: list[Contender], before: Callable[[], object] = lambda: None, runs: int = 0
    ) -> None:
        """The first contender is mongopipe. Results are checked in the first round."""
        results = {}
        runs = runs or self.runs
        # A run leaves the machine's caches warm or cold for the next, so later rounds take other orders.
        order = random.Random(1)
        for round_number in range(runs):
            for contender in order.sample(contenders, len(contenders)) if round_number else contenders:
                before()
                if isinstance(contender.work, str):
                    # GNU time adds a millisecond, which a run of a few cannot afford.
                    seconds, peak = self.run(contender.work, peak=runs < 50 or round_number == 0)
                    contender.peak_mb = max(contender.peak_mb, peak)
                else:
                    started = time.perf_counter()
                    contender.work()
                    seconds = time.perf_counter() - started
                contender.seconds.append(seconds)
                if round_number == 0 and contender.result:
                    results[contender.name] = contender.result()
        if len(set(results.values())) > 1:
            sys.exit(f"{title}: the results differ: {results}")
        ours = statistics.median(contenders[0].seconds)
        print(f"\n{title} (median of {runs}; {len(results)} results agree)")
        for contender in contenders:
            seconds = statistics.median(contender.seconds)
            spread = f"({min(contender.seconds):.3g}-{max(contender.seconds):.3g})"
            memory = f"{contender.peak_mb:.0f} MB" if contender.peak_mb else ""
            line = f"  {contender.name:<40}{seconds:>9.4f} s {spread:<18}{memory:>7}"
            if contender is not contenders[0]:
                line += f"{seconds / ours:>8.2f}x"
            if contender.goal:
                self.ratios[title, contender.name] = seconds / ours
                line += f"  goal {contender.goal:.3g}x: {'met' if seconds / ours >= contender.goal else 'MISSED'}"
            print(line, flush=True)
