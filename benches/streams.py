"""watch."""

import http.server
import os
import shlex
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import orjson

from harness import Bench, Contender

PEER = f"{sys.executable} {Path(__file__).parent}/stream_peer.py"


def now(bench: Bench) -> str:
    last = bench.db.command("ping")["operationTime"]
    return f"{last.time}:{last.inc + 1}"


@contextmanager
def running(command: str, ready: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(shlex.split(command), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stderr and any(ready.encode() in line for line in process.stderr), command
        try:
            yield process
        finally:
            process.terminate()


def delays(write: Callable[[int], object], arrivals: Iterable[int], count: int, rate: int) -> list[float]:
    """Writes numbers at a steady rate, and times each from before its write to its arrival."""
    sent: dict[int, float] = {}

    def writer() -> None:
        started = time.perf_counter()
        for number in range(count):
            time.sleep(max(0, started + number / rate - time.perf_counter()))
            sent[number] = time.perf_counter()
            write(number)

    threading.Thread(target=writer).start()
    return [(time.perf_counter() - sent[number]) * 1000 for _, number in zip(range(count), arrivals, strict=False)]


def spread(taken: list[float]) -> str:
    return f"median {statistics.median(taken):.2f} ms, 99th percentile {statistics.quantiles(taken, n=100)[98]:.2f} ms"


class Hook(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")


def watch(bench: Bench) -> None:
    bench.empty("events")
    start = now(bench)
    bench.run(f"mongopipe import -C events {bench.sample('orders', 200_000)}")
    bench.client.admin.command("fsync")
    hook = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hook)
    threading.Thread(target=hook.serve_forever, daemon=True).start()
    checkpoint = bench.scratch / "watch.json"
    ours = f"mongopipe watch -C events -START {start}"
    handled = f"{ours} -QTY 200000 -BURST 1000 -CHECKPOINT {checkpoint}"

    def order() -> object:
        with bench.out.open("rb") as lines:
            return hash(tuple(orjson.loads(line)["fullDocument"]["no"] for line in lines))

    bench.compare(
        "A backlog of 200,000 events",
        [
            Contender("mongopipe watch", f"{ours} -QTY 200000", order),
            Contender("pymongo + orjson", f"{PEER} print {bench.uri} events {start} 200000", order, goal=2.5),
            Contender("mongopipe watch -EXEC cat -BURST 1000", f"{handled} -EXEC cat"),
            Contender("mongopipe watch -POST -BURST 1000", f"{handled} -POST http://127.0.0.1:{hook.server_port}"),
        ],
        before=lambda: checkpoint.unlink(missing_ok=True),
    )
    checkpoint.unlink()
    _, peak = bench.run(f"{ours} -QTY 50 -CHECKPOINT {checkpoint} -EXEC 'sleep 0.1'")
    print(f"  behind a slow handler: {peak:.0f} MB")
    print("\nFrom write to output, at 200 a second, in turns")
    listeners = {"mongopipe": "mongopipe watch -C live", "pymongo + orjson": f"{PEER} print {bench.uri} live now 9999"}
    taken: dict[str, list[float]] = {name: [] for name in listeners}
    for name, command in [*listeners.items()] * 12:
        with running(command, "watching") as process:
            time.sleep(0.1)
            arrivals = (orjson.loads(line)["fullDocument"]["n"] for line in process.stdout or [])
            taken[name] += delays(lambda n: bench.db.live.insert_one({"n": n}), arrivals, 250, 200)
    for name, values in taken.items():
        print(f"  {name:<20}{spread(values)}")
    before = os.times()
    bench.run(f"mongopipe watch -C live -LSN 10 -CHECKPOINT {checkpoint}.idle")
    used = sum(os.times()[2:4]) - sum(before[2:4])
    print(f"  idle for 10 s, start-up included: {used * 10:.2f}% of a core")
