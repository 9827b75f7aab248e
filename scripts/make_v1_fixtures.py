"""Has mongopipe 0.1.0 write tests/fixtures/v1 again: make_v1_fixtures.py PATH_OF_THE_0.1.0_BINARY

It needs Linux, pymongo, and mongod on PATH or in MONGOPIPE_MONGOD. The program talks to a throwaway replica set
through a proxy, which interrupts it at a chosen command. What the program leaves is copied without any edit.
"""

import gzip
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from io import BufferedReader
from pathlib import Path
from typing import Any, Literal

import bson
from pymongo import MongoClient

Document = dict[str, Any]
Moment = Literal["request", "reply"]
# It may change a request. If it returns a document for a request, that is the reply.
Hook = Callable[[Moment, Document], Document | None]

FIXTURES = Path(__file__).resolve().parent.parent / "tests/fixtures/v1"

# tests/it/stored_formats.rs has the same folder, addresses and large inputs.
WORK = Path("/tmp/mongopipe-v1")
HOST, PORT, SOURCE_PORT, WEBHOOK_PORT = "127.86.49.1", 27591, 27592, 27593
# A batch of 0.1.0 ends at 1 MiB, so each large input is three batches.
RECORDS, PAD = 300, "x" * 10_000
REFERENCE, KEY = "0123456789abcdef01234567", "01234567-89ab-cdef-0123-456789abcdef"


def faulty_line(n: int) -> str:
    if n % 50 == 7:
        return f"{{oops {n}}}"
    return f'{{"$set":{{"n":{n}}}}}' if n % 50 == 23 else f'{{"n":{n},"pad":"{PAD}"}}'


def keyed_line(n: int) -> str:
    id_field = f'"_id":{n},' if n % 3 else ""
    return f'{{{id_field}"n":{n},"to":{{"k":{n % 2}}},"pad":"{PAD}"}}'


def table_line(n: int) -> str:
    return f"{n},short" if n % 50 == 7 else f"{n},{n},{n},{n},{n},true,2024-01-02,ObjectId({REFERENCE}),{KEY},{PAD}"


def lines(line: Callable[[int], str]) -> str:
    return "".join(line(n) + "\n" for n in range(RECORDS))


LARGE_INPUTS = {
    "faulty.jsonl": lines(faulty_line),
    "keyed.jsonl": lines(keyed_line),
    "table.csv": "n,zip,count,price,amount,paid,day,ref,key,pad\n" + lines(table_line),
}


def wait_until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def let_a_save_fall_due() -> None:
    """0.1.0 saves its checkpoint at an acknowledgement that comes over 250 ms after the last save."""
    time.sleep(0.4)


def read_message(stream: BufferedReader) -> bytes:
    length = stream.read(4)
    if not length:
        raise ConnectionError
    return length + stream.read(int.from_bytes(length, "little") - 4)


def op_msg(ids: bytes, body: Document, sequences: bytes = b"") -> bytes:
    """It has no flags, so the server sends one reply to each request."""
    rest = ids + (2013).to_bytes(4, "little") + bytes(5) + bson.encode(body) + sequences
    return (4 + len(rest)).to_bytes(4, "little") + rest


def no_hook(_moment: Moment, _command: Document) -> None:
    pass


class Rig:
    """The program, the server, and the proxy between them."""

    def __init__(self, program: Path, client: MongoClient[Document], port: int) -> None:
        self.program, self.client, self.port = program, client, port
        self.hook: Hook = no_hook
        for listening_port in (PORT, SOURCE_PORT):
            listener = socket.create_server((HOST, listening_port))
            threading.Thread(target=self.accept, args=[listener], daemon=True).start()

    def accept(self, listener: socket.socket) -> None:
        while True:
            threading.Thread(target=self.relay, args=[listener.accept()[0]], daemon=True).start()

    def relay(self, client: socket.socket) -> None:
        with suppress(ConnectionError), client, socket.create_connection(("127.0.0.1", self.port)) as server:
            requests, replies = client.makefile("rb"), server.makefile("rb")
            while True:
                request = read_message(requests)
                end = 21 + int.from_bytes(request[21:25], "little")
                command: Document = bson.decode(request[21:end])
                hook = self.hook
                if (answer := hook("request", command)) is not None:
                    client.sendall(op_msg(bytes(4) + request[4:8], answer))
                    continue
                server.sendall(op_msg(request[4:12], command, request[end:]))
                reply = read_message(replies)
                hook("reply", command)
                client.sendall(reply)


class Case:
    """One fixture: a folder, a database named after it, and a command line."""

    def __init__(self, rig: Rig, name: str, command: str) -> None:
        self.rig, self.name, self.folder = rig, name, WORK / name
        self.database = rig.client["v1-" + name.replace("/", "-")]
        self.command = command.replace("{db}", self.database.name)
        self.process: subprocess.Popen[str] | None = None
        self.write("command", self.command + "\n")
        for input_name in LARGE_INPUTS.keys() & command.split():
            self.write(input_name, LARGE_INPUTS[input_name])

    def write(self, name: str, content: str | bytes) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def run(self, code: int, hook: Hook = no_hook, command: str | None = None) -> None:
        environment = {
            "PATH": os.environ["PATH"],
            "MONGOPIPE_URI": f"mongodb://{HOST}:{PORT}/{self.database.name}",
            "XDG_STATE_HOME": str(self.folder / "state"),
        }
        self.rig.hook = hook
        self.process = subprocess.Popen(
            ["sh", "-c", f'exec "$0" {command or self.command}', self.rig.program],
            cwd=self.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        try:
            output = self.process.communicate(timeout=60)[0]
        finally:
            self.process.kill()
        self.rig.hook = no_hook
        assert self.process.returncode == code, f"{self.name}: exit {self.process.returncode}\n{output}"

    def kill(self) -> None:
        """For a hook. The message in hand goes no further."""
        assert self.process
        self.process.kill()
        raise ConnectionError

    def run_until(self, when: Moment, name: str) -> None:
        """Kills the program at its first command of this name."""
        self.run(-9, lambda moment, command: self.kill() if moment == when and name in command else None)

    def run_two_batches(self, code: int, interrupt: Callable[[], None]) -> None:
        """The checkpoint passes the first batch. The second is stored, and then `interrupt` is called."""

        def hook(moment: Moment, command: Document) -> None:
            if moment == "reply" and next(iter(command)) in ("insert", "update", "delete"):
                let_a_save_fall_due()
                if self.state()["read"] > 0:
                    interrupt()

        self.run(code, hook)

    def state(self) -> Any:
        """What the checkpoint says, wherever it is."""
        stored = self.rig.client[self.database.name + "-copy"].checkpoints.find_one()
        files = [*self.folder.glob("**/checkpoint.json"), *self.folder.glob("state/mongopipe/*.json")]
        return json.loads(stored["checkpoint"] if stored else files[0].read_text())["state"]

    def check_high_water_mark(self) -> None:
        """Unlike an event's token, it is accepted by a replica set that was started later."""
        token = bson.decode(bytes.fromhex(self.state()["position"]["after"]))["_data"]
        assert re.match("82.{16}2B0[24]29", token), f"{self.name}: {token} is the token of an event"

    def keep(self) -> None:
        shutil.copytree(self.folder, FIXTURES / self.name, ignore=lambda _folder, _names: LARGE_INPUTS)
        collections = [
            {
                "database": database.name,
                "name": found["name"],
                "uuid": found["info"]["uuid"],
                "indexes": list(database[found["name"]].list_indexes()),
                "documents": list(database[found["name"]].find()),
            }
            for database in (self.database, self.rig.client[self.database.name + "-copy"])
            for found in database.list_collections()
        ]
        snapshot = gzip.compress(bson.encode({"collections": collections}), mtime=0)
        (FIXTURES / self.name / "database.bson.gz").write_bytes(snapshot)
        print(self.name)


def interrupted_imports(rig: Rig) -> None:
    start = "import -C c -THREADS 1 -CHECKPOINT checkpoint.json"

    # Its save fails after the rejects are written, so the rejects file is ahead of the checkpoint.
    case = Case(rig, "import/insert", "import -C c -THREADS 1 -CHECKPOINT saved/checkpoint.json faulty.jsonl")
    saved, away = case.folder / "saved", case.folder / "away"
    saved.mkdir()
    case.run_two_batches(1, lambda: os.rename(saved, away))
    away.rename(saved)
    assert (case.folder / "mongopipe-rejects.jsonl").read_text().count("\n") > case.state()["rejected"] > 0
    case.keep()

    case = Case(rig, "import/stored-types", f"{start} table.csv")
    typed = {
        "n": -1,
        "zip": "text",
        "count": bson.Int64(1),
        "price": 0.5,
        "amount": bson.Decimal128("1"),
        "paid": False,
        "day": datetime(2020, 1, 1, tzinfo=UTC),
        "ref": bson.ObjectId(REFERENCE),
        "key": bson.Binary.from_uuid(uuid.UUID(KEY)),
    }
    case.database.c.insert_one(typed)
    case.run_two_batches(-9, case.kill)
    case.keep()

    for name, flags in {
        "upsert": "-MODE upsert",
        "upsert-key": "-KEY n",
        "merge": "-MODE merge -KEY n,to.k",
        "delete": "-MODE delete -KEY n",
        "drop": "-DROP",
        "drop-loaded": "-DROP",
    }.items():
        case = Case(rig, f"import/{name}", f"{start} {flags} keyed.jsonl")
        case.database.c.create_index("n", unique=True)
        case.database.c.insert_many(
            {"_id": n, "n": n, "to": {"k": n % 2, "old": True}} for n in [*range(1, RECORDS, 3), RECORDS]
        )
        if name == "drop-loaded":
            case.run_until("request", "renameCollection")
        else:
            case.run_two_batches(-9, case.kill)
        case.keep()

    case = Case(rig, "import/finished", "import -C c -CHECKPOINT checkpoint.json few.jsonl")
    case.write("few.jsonl", '{"n":0}\n{oops}\n{"n":2}\n')
    case.run(6)
    case.keep()


def workbook() -> bytes:
    main = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def link(kind: str, target: str) -> str:
        return (
            '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
            f'<Relationship Id="a" Type="{office}/{kind}" Target="{target}"/></Relationships>'
        )

    rows = '<row r="1"><c r="A1" t="inlineStr"><is><t>n</t></is></c></row>'
    rows += "".join(f'<row r="{n}"><c r="A{n}"><v>{n}</v></c></row>' for n in (2, 3, 4))
    sheets = '<sheets><sheet name="Sales" sheetId="1" r:id="a"/></sheets>'
    with zipfile.ZipFile(WORK / "book.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("_rels/.rels", link("officeDocument", "xl/workbook.xml"))
        book.writestr("xl/workbook.xml", f'<workbook {main} xmlns:r="{office}">{sheets}</workbook>')
        book.writestr("xl/_rels/workbook.xml.rels", link("worksheet", "worksheets/sheet1.xml"))
        book.writestr("xl/worksheets/sheet1.xml", f"<worksheet {main}><sheetData>{rows}</sheetData></worksheet>")
    return (WORK / "book.xlsx").read_bytes()


def shaped_imports(rig: Rig) -> None:
    """Between them they have every flag that shapes records. Each stores three documents, and never hears of it."""
    german = "Titel\nzip;no;sum;day;note\n10115;1;1.234,5;02.01.2024; Köln\n10117;2;2,5;03.01.2024;\n10119;3;3,5\n"
    cases: dict[str, tuple[str, dict[str, str | bytes]]] = {
        "table": (
            (
                "-RAWTEXT -TIMEZONE Europe/Berlin -COLUMNTYPES zip=string -DATEFORMAT dd.MM.yyyy -CULTURE de-DE"
                " -COLUMNTYPES 'no=long,*=auto' -BLANKS Null -RAGGED -HEADERLINE -SKIPROWS 1 -SEPARATOR ';'"
                " -ENCODING windows-1252 -COMPRESSION gzip -FORMAT CSV in.data"
            ),
            {"in.data": gzip.compress(german.encode("cp1252"), mtime=0)},
        ),
        "no-header": ("-NOHEADER --fieldSeparator=tab in.csv", {"in.csv": "1\ta\n2\tb\n3\tc\n"}),
        "fields": ("-FIELDS n,to.city in.csv", {"in.csv": "1,Bonn\n2,Kiel\n3,Ulm\n"}),
        "mongoimport": (
            "--type=csv --fieldFile=fields.txt --columnsHaveTypes --ignoreBlanks --file=in.txt",
            {"fields.txt": "n.int64()\nzip.string()\n", "in.txt": "1,10115\n2,\n3,10119\n"},
        ),
        "json-records": ("-RECORDS '$.data[*]' in.json", {"in.json": '{"data":[{"n":1},{"n":2},{"n":3}]}\n'}),
        "xml-records": ("-RECORDS //o in.xml", {"in.xml": '<r><l><o n="1"/><o n="2"/></l><o n="3"/></r>\n'}),
        "sheet": ("-SHEET Sales in.xlsx", {"in.xlsx": workbook()}),
        "several-files": ("b.csv a.jsonl", {"b.csv": "n,name\n1,a\n2,b\n", "a.jsonl": '{"n":3}\n'}),
    }
    for name, (flags, files) in cases.items():
        case = Case(rig, f"import-flags/{name}", f"import -C c -CHECKPOINT checkpoint.json {flags}")
        for file, content in files.items():
            case.write(file, content)
        case.run_until("reply", "insert")
        assert case.database.c.count_documents({}) == 3, name
        case.keep()


def exports(rig: Rig) -> None:
    def hook(moment: Moment, command: Document) -> Document | None:
        """Each cursor gives three documents, and then an error that is not retried."""
        if "find" in command:
            command["batchSize"] = 3
        if moment == "request" and "getMore" in command:
            return {"ok": 0, "code": 2, "errmsg": "interrupted for a fixture"}
        return None

    for name, (out, flags) in {
        "exact": ("out.jsonl", ""),
        "relaxed": ("out.jsonl", "-JSON relaxed"),
        "canonical": ("out.jsonl", "-JSON canonical"),
        "plain": ("out.jsonl", "-JSON plain"),
        "pretty": ("out.jsonl", "-PRETTY"),
        "zstd": ("out.jsonl.zst", ""),
        "array-pretty": ("out.json", "-FORMAT json -PRETTY"),
        "array-gzip": ("out.json.gz", "-FORMAT json"),
        "query": ("out.jsonl", "-Q '{n: {$ne: 5}}' -FIELDS n,to.city"),
        "part": ("out.jsonl", "-PART 1/2"),
        "threads": ("out.jsonl", "-THREADS 3"),
        "csv-discovered": ("out.csv", ""),
        "csv-discovered-gzip": ("out.csv.gz", ""),
        "csv-fields": ("out.csv", "-FIELDS n,to.city,note"),
        "csv-options": ("out.csv", "-FIELDS _id,note -SEPARATOR ';' -NOHEADER -RAWTEXT -JSON plain"),
        "tsv": ("out.tsv", "-FIELDS n,note"),
        "bson": ("out.bson", ""),
    }.items():
        case = Case(rig, f"export/{name}", f"export -C c -CHECKPOINT checkpoint.json -OUT {out} {flags}".strip())
        ids = [*range(6), *"abcde", bson.ObjectId(REFERENCE)]
        # The first document and the last each have a column that no other has.
        extras: dict[int, Document] = {
            0: {"first": bson.Int64(1)},
            1: {"note": "=1+1", "to": {"city": "Bonn"}},
            11: {"note": "=2", "z": 1.0},
        }
        case.database.c.insert_many({"_id": id_, "n": n, **extras.get(n, {})} for n, id_ in enumerate(ids))
        case.run(0)
        (case.folder / out).rename(case.folder / out.replace("out", "expected"))
        case.run(5, hook)
        assert 0 < case.state()["count"] < len(ids), name
        # With the exported documents gone, only a run that resumes can give the expected file.
        state = case.state()
        if len(state["ranges"]) == 1:
            last = bson.decode(bytes.fromhex(state["ranges"][0]["after"]))["_id"]
            case.database.c.delete_many({"n": {"$lt": ids.index(last)}})
        else:
            exported = (case.folder / f"{out}.partial").read_text().splitlines()
            case.database.c.delete_one({"n": json.loads(exported[0])["n"]})
        case.keep()


def watches(rig: Rig) -> None:
    for name, flags in {
        "collection": "-C c -CHECKPOINT checkpoint.json",
        "database": "-CHECKPOINT checkpoint.json",
        "pipeline": """-C c -CHECKPOINT checkpoint.json -PIPELINE '[{$match: {operationType: "insert"}}]'""",
        "default-exec": "-C c -EXEC 'cat >> events.jsonl'",
        "default-post": f"-C c -POST http://{HOST}:{WEBHOOK_PORT}",
    }.items():
        case = Case(rig, f"watch/{name}", f"watch -LSN 0.1 {flags}")
        case.database.create_collection("c")
        case.run(0)
        case.check_high_water_mark()
        case.keep()


def sync_case(rig: Rig, name: str, flags: str) -> Case:
    pairs = "'{db}.c,{db}-copy.c keycolumns(region,no);{db}.%,{db}-copy.%'"
    command = f"sync {flags} -COLLECTIONS {pairs} -EXCLUDE {{db}}.skip -KEYSEPARATOR / -CREATE -ONCE"
    return Case(rig, f"sync/{name}", command)


def sync_loading(case: Case) -> None:
    """`a` is loaded but for a deferred duplicate, `b` is midway with an index due, and `c` has not begun."""
    source = case.database
    source.a.insert_many([{"_id": 0, "code": 0}, {"_id": 1, "code": 0}])
    case.rig.client[source.name + "-copy"].a.create_index("code", unique=True)
    source.b.insert_many({"_id": n, "n": n} for n in range(10))
    source.b.create_index("n")
    source.c.insert_many({"_id": n, "region": "north", "no": n} for n in range(2))
    source.skip.insert_one({"_id": 0})

    def hook(moment: Moment, command: Document) -> None:
        if command.get("find") == "b":
            command["batchSize"] = 3
        if moment == "reply" and command.get("insert") == "b":
            let_a_save_fall_due()
        if "getMore" in command and command["collection"] == "b":
            wait_until(lambda: case.state()["loads"][f"{source.name}.b"]["rest"]["after"])
            case.kill()

    case.run(-9, hook)
    state = case.state()
    assert state["position"]["at"] and state["horizon"] and state["deferred"] and state["indexes_due"]
    source.a.update_one({"_id": 1}, {"$set": {"code": 1}})
    case.keep()


def sync_following(case: Case) -> None:
    """The collections end up empty, since documents that a test restored would be new changes to the stream."""
    for name in "abc":
        case.database.create_collection(name)
    case.run(0)
    case.database.a.insert_one({"_id": 0})
    case.database.a.delete_one({"_id": 0})
    case.run(0)
    case.run(0)
    case.check_high_water_mark()
    case.keep()


def syncs(rig: Rig) -> None:
    for name, flags in {
        "file": '-FROM "$MONGOPIPE_URI" -CHECKPOINT checkpoint.json',
        "collection": '-FROM "$MONGOPIPE_URI" -CHECKPOINTCOLLECTION {db}-copy.checkpoints',
        "default": f"-FROM mongodb://{HOST}:{SOURCE_PORT}",
    }.items():
        sync_loading(sync_case(rig, f"{name}-loading", flags))
        sync_following(sync_case(rig, f"{name}-following", flags))


def ingest_case(rig: Rig, name: str, flags: str, files: dict[str, str]) -> Case:
    command = f"ingest -C c -INPUTDIRECTORY in -OUTPUTDIRECTORY done -SETTLETIME 0 -ONCE {flags}"
    case = Case(rig, f"ingest/{name}", command.strip())
    for index, (file, content) in enumerate(files.items()):
        case.write(f"in/{file}", content)
        os.utime(case.folder / "in" / file, (1_700_000_000 + index,) * 2)
    return case


def ingest_first_batch(case: Case) -> None:
    """The batches are sent side by side. Only the first reaches the server."""
    is_first = threading.Lock()

    def hook(moment: Moment, command: Document) -> Document | None:
        if "insert" in command and moment == "reply":
            case.kill()
        if "insert" in command and not is_first.acquire(blocking=False):
            wait_until(lambda: case.process and case.process.returncode is not None)
            raise ConnectionError
        return None

    case.run(-9, hook)
    case.keep()


def ingests(rig: Rig) -> None:
    files = {
        "z.csv": "n,zip\n1000,1\n1001,2\n",
        "faulty.jsonl": LARGE_INPUTS["faulty.jsonl"],
        "a.csv": "n,zip\n1002,3\n",
    }
    case = ingest_case(rig, "claim", "", files)
    case.database.c.insert_one({"_id": 0, "n": -1, "zip": "text"})
    ingest_first_batch(case)

    selection = '[{valueField: "n", indexField: "day"}, {valueField: "pad", indexFormat: "Adapter"}]'
    files = {"z.csv": "n,day,pad\n1000,2024-01-02,a\n", "table.csv": LARGE_INPUTS["table.csv"]}
    ingest_first_batch(ingest_case(rig, "selection", f"-FRIENDLYNAME pump -SELECTION '{selection}'", files))

    # A file takes the output folder's place, so the first move fails.
    files = {"good.csv": "n\n1\n2\n", "mixed.jsonl": '{"n":3}\n{oops}\n', "bad.xlsx": "no workbook\n"}
    case = ingest_case(rig, "moves", "", files)
    done = case.folder / "done"

    def block_moves(moment: Moment, command: Document) -> None:
        if moment == "reply" and "insert" in command:
            done.rmdir()
            done.touch()

    case.run(1, block_moves)
    done.unlink()
    assert json.loads(next(case.folder.glob("in/.mongopipe/*.json")).read_text())["state"]["moves"]
    case.keep()

    case = ingest_case(rig, "purge", "", {"same.csv": "n\n1\n", "changed.csv": "n\n2\n"})
    case.run(0)
    case.keep()


def rejects(rig: Rig) -> None:
    case = Case(rig, "rejects", "import -C c -REJECTS rejects.jsonl")
    # No JSON can hold this one, since its subdocument would read back as a number.
    lookalike = {"_id": 1, "n": {"$numberLong": "5"}}
    for name, content in {
        "in.csv": b'_id,name,city\n1,Ada,Bonn\n2,Bo\n3,Cy,Kiel,more\n4,"D"i,Ulm\n1,Ed,Jena\n5,Flo,Gera\n',
        "in.jsonl": b'{"_id":6}\n{oops}\n{"_id":6,"n":{"$numberLong":"5"}}\n{"_id":7,"n":}\n{"_id":8,"name":"K\xf6ln"}\n',
        "in.bson": bson.encode(lookalike),
    }.items():
        case.write(name, content)
        case.run(6, command=f"{case.command} {name}")
    watch = "watch -C c -CHECKPOINT events-checkpoint.json"
    case.run(0, command=f"{watch} -LSN 0.1")
    case.database.c.insert_one({"_id": 9})
    case.run(6, command=f"{watch} -QTY 1 -EXEC false -RETRY maxRetries=0 -REJECTS events.jsonl")
    for checkpoint in case.folder.glob("events-checkpoint.*"):
        checkpoint.unlink()
    case.keep()


@contextmanager
def replica_set() -> Iterator[tuple[MongoClient[Document], int]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (WORK / "data").mkdir()
    flags = [f"--dbpath={WORK}/data", f"--port={port}", "--bind_ip=127.0.0.1", "--nounixsocket", "--replSet=rs"]
    flags.append("--setParameter=shutdownTimeoutMillisForSignaledShutdown=0")
    with subprocess.Popen([os.environ.get("MONGOPIPE_MONGOD", "mongod"), *flags], stdout=subprocess.DEVNULL) as server:
        try:
            client: MongoClient[Document]
            with MongoClient("127.0.0.1", port, directConnection=True, w="majority") as client:
                members = [{"_id": 0, "host": f"127.0.0.1:{port}"}]
                client.admin.command("replSetInitiate", {"_id": "rs", "members": members})
                wait_until(lambda: client.admin.command("hello")["isWritablePrimary"])
                yield client, port
        finally:
            server.terminate()


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    program = Path(sys.argv[1]).resolve()
    if subprocess.check_output([program, "--version"], text=True).strip() != "mongopipe 0.1.0":
        sys.exit(f"{program} is not mongopipe 0.1.0")
    WORK.mkdir()
    try:
        for folder in FIXTURES.glob("*/"):
            shutil.rmtree(folder)
        with replica_set() as (client, port):
            rig = Rig(program, client, port)
            for make in (interrupted_imports, shaped_imports, exports, watches, syncs, ingests, rejects):
                make(rig)
    finally:
        shutil.rmtree(WORK)


if __name__ == "__main__":
    main()
