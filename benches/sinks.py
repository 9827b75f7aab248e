"""ingest and load."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pymonetdb

from bulk import ROW_FIELDS
from harness import Bench, Contender, free_port


def ingest(bench: Bench) -> None:
    inbox, done = bench.scratch / "in", bench.scratch / "done"
    ours = f"mongopipe ingest -C in -INPUTDIRECTORY {inbox} -OUTPUTDIRECTORY {done} -SETTLETIME 0 -ONCE"

    def drop(files: dict[str, bytes]) -> None:
        for folder in [inbox, done]:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        for name, content in files.items():
            (inbox / name).write_bytes(content)
        bench.empty("in")
        os.sync()

    def stored() -> object:
        return bench.stored("in")

    large = bench.sample("orders", 300_000)
    bench.compare(
        "One file of 300,000 orders",
        [
            Contender("mongopipe ingest", ours, stored),
            Contender("mongopipe import", f"mongopipe import -C in {large}", stored, goal=1 / 1.2),
        ],
        before=lambda: drop({"orders.jsonl": large.read_bytes()}),
    )
    lines = large.read_bytes().splitlines(keepends=True)
    loop = f'for f in {inbox}/*; do mongoimport --quiet {bench.uri} -c in < "$f" && mv "$f" {done}; done'
    bench.compare(
        "2,000 files of 10 orders",
        [Contender("mongopipe ingest", ours, stored), Contender("a loop of mongoimport and mv", loop, stored, goal=10)],
        before=lambda: drop({f"{n}.json": b"".join(lines[n * 10 : n * 10 + 10]) for n in range(2000)}),
        runs=1,
    )


def load(bench: Bench) -> None:
    bench.load("rows")
    port = free_port()
    command = [
        os.environ["MONGOPIPE_MONETDB_PYTHON"],
        str(Path(__file__).parent / "../scripts/monetdb_server.py"),
        str(port),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout and server.stdout.readline() == b"ready\n"
        connection = pymonetdb.connect("demo", "127.0.0.1", port, "tester", "secret", autocommit=True)
        connection.replysize = -1
        cursor: Any = connection.cursor()

        def fresh() -> None:
            cursor.execute("DROP TABLE IF EXISTS t; DROP TABLE IF EXISTS made")
            cursor.execute(
                "CREATE TABLE t (id INT, name TEXT, city TEXT, zip INT, qty INT, price DOUBLE, paid BOOL, note TEXT)"
            )

        def copy() -> None:
            cursor.execute(
                f"COPY 500000 RECORDS INTO t FROM STDIN USING DELIMITERS ',', E'\\n', '\"';\n{exported.read_text()}"
            )

        def peer() -> None:
            bench.run(
                f"mongoexport --quiet {bench.uri} -c rows --type csv -f {ROW_FIELDS} --noHeaderLine -o {exported}"
            )
            copy()

        def rows(table: str = "t") -> object:
            cursor.execute(f"SELECT {ROW_FIELDS} FROM {table} ORDER BY id")
            return hash(tuple(cursor.fetchall()))

        exported = bench.scratch / "rows.csv"
        ours = f"mongopipe load -TO monetdb://tester:secret@127.0.0.1:{port}/demo"
        bench.compare(
            "500,000 rows into MonetDB",
            [
                Contender("mongopipe load", f"{ours} -C rows -FIELDS -_id -TABLE t", rows),
                Contender("mongoexport, then COPY", peer, rows, goal=4),
                Contender("floor: the COPY alone", copy, rows),
                Contender(
                    "mongopipe load -CREATE", f"{ours} -C rows -FIELDS -_id -TABLE made -CREATE", lambda: rows("made")
                ),
                Contender("mongopipe load, from CSV", f"{ours} {bench.sample('rows', 500_000)} -TABLE t", rows),
            ],
            before=fresh,
        )
