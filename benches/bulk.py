"""export and import."""

import csv
import subprocess
import sys
from pathlib import Path
from typing import Any, cast

import bson
import openpyxl

from harness import Bench, Contender, digest

ROW_FIELDS = "id,name,city,zip,qty,price,paid,note"


def export(bench: Bench) -> None:
    bench.load("orders")
    bench.load("rows")
    bench.compare(
        "300,000 orders to JSON",
        [
            Contender("mongopipe export", "mongopipe export -C orders", bench.read_back),
            Contender("mongodump, raw BSON", f"mongodump --quiet {bench.uri} -c orders -o -", bench.dumped, goal=1),
            Contender("mongopipe export -OUT (synced)", f"mongopipe export -C orders -OUT {bench.out}"),
            Contender(
                "mongopipe export -CHECKPOINT", f"mongopipe export -C orders -OUT {bench.out} -CHECKPOINT {bench.out}.k"
            ),
            Contender("mongopipe export, gzip", "mongopipe export -C orders -COMPRESSION gzip"),
            Contender("mongopipe export, zstd", "mongopipe export -C orders -COMPRESSION zstd"),
        ],
    )

    def table() -> object:
        with bench.out.open(newline="") as file:
            rows = list(csv.DictReader(file))
        # mongoexport prints the double 12.0 as 12.
        return digest(
            repr([float(row[name]) if name == "price" else row[name] for name in ROW_FIELDS.split(",")]).encode()
            for row in rows
        )

    peer = f"mongoexport --quiet {bench.uri} -c rows --type csv -f"
    for title, flags, fields in [
        ("given the fields", f"-FIELDS {ROW_FIELDS}", ROW_FIELDS),
        ("finding the columns", "", f"_id,{ROW_FIELDS}"),
    ]:
        bench.compare(
            f"500,000 rows to CSV, {title}",
            [
                Contender("mongopipe export", f"mongopipe export -C rows -FORMAT csv {flags}", table),
                Contender("floor: mongopipe export of raw BSON", "mongopipe export -C rows -FORMAT bson"),
                Contender("mongoexport, given the fields", f"{peer} {fields}", table, goal=10),
            ],
            runs=11,
        )


def shaping(bench: Bench) -> None:
    bench.load("orders")
    bench.load("rows")
    key = bench.file("key", "openssl rand -hex 32")
    shapes = "--rename no=number --rename items.sku=items.code --omit note --set partner=acme"
    masks = (
        f"--mask customer.email=email --mask customer.name=hash --mask customer.address.zip=last4 --mask-key-file {key}"
    )
    flags = {"": "", ", shaped": shapes, ", masked": masks, ", shaped and masked": f"{shapes} {masks}"}
    contenders = [
        Contender(f"mongopipe export{name}", f"mongopipe export -C orders {it}") for name, it in flags.items()
    ]
    bench.compare("300,000 orders to JSON, with stages (goal: under 1.5x)", contenders, runs=11)

    def cells() -> object:
        with bench.out.open("rb") as file:
            rows = openpyxl.load_workbook(file, read_only=True).worksheets[0].values
            return digest(repr([float(it) if type(it) is int else it for it in row]).encode() for row in rows)

    peer = f"{sys.executable} {Path(__file__).parent}/workbook_peer.py {bench.uri} {ROW_FIELDS} 100000"
    contenders = [
        Contender("mongopipe export", f"mongopipe export -C rows -LIM 100000 -FORMAT xlsx -f {ROW_FIELDS}", cells),
        Contender("pymongo + openpyxl", peer, cells, goal=5),
    ]
    bench.compare("100,000 rows to xlsx", contenders, runs=1)


def import_(bench: Bench) -> None:
    bench.load("orders")
    bench.load("rows")
    orders, rows = bench.sample("orders", 300_000), bench.sample("rows", 500_000)
    tool = f"--quiet {bench.uri} -c in --writeConcern majority"
    for title, path, source, flags in [
        ("300,000 orders from JSON", orders, "orders", ""),
        ("500,000 rows from CSV", rows, "rows", "--type csv --headerline"),
    ]:
        dump = bench.dump(source)

        def stored() -> object:
            # mongoimport leaves true and false as text.
            same = [{"$unset": "_id"}, {"$set": {"paid": {"$toString": "$paid"}}}]
            return digest(bson.encode(document) for document in bench.db["in"].aggregate(cast(Any, same)))

        is_json = source == "orders"
        contenders = [
            Contender("mongopipe import", f"mongopipe import -C in {path}", stored),
            Contender(
                "mongoimport, 4 workers",
                f"mongoimport {tool} {flags} -j 4 {path}",
                stored,
                goal=3.5 if is_json else 1.7,
            ),
            Contender("mongorestore, raw BSON", f"mongorestore {tool} {dump}", stored, goal=1 if is_json else None),
            Contender("floor: mongopipe import of raw BSON", f"mongopipe import -C in {dump}", stored),
        ]
        if not is_json:
            contenders.append(Contender("mongoimport", f"mongoimport {tool} {flags} {path}", stored, goal=2.7))
        bench.compare(title, contenders, before=lambda: bench.empty("in"), runs=3 if is_json else 7)


def upsert(bench: Bench) -> None:
    old, new = bench.sample("orders", 100_000), bench.sample("orders", 100_000, seed=2)

    def fill() -> None:
        bench.empty("in")
        bench.run(f"mongopipe import -C in {old}")
        bench.client.admin.command("fsync")

    for title, before, goal in [("new keys", lambda: bench.empty("in"), 10), ("existing, changed keys", fill, 1.8)]:
        bench.compare(
            f"100,000 upserts, {title}",
            [
                Contender("mongopipe import", f"mongopipe import -C in -MODE upsert {new}", lambda: bench.stored("in")),
                Contender(
                    "mongoimport",
                    f"mongoimport --quiet {bench.uri} -c in --writeConcern majority --mode upsert {new}",
                    lambda: bench.stored("in"),
                    goal=goal,
                ),
            ],
            before=before,
            runs=1,
        )


def shapes(bench: Bench) -> None:
    """Inputs that nothing was tuned to, each in and out again."""
    maker = f"{sys.executable} {Path(__file__).parent}/shapes.py"

    def stored() -> object:
        return bench.stored("in", projection={"_id": False})

    for name in ["tiny.jsonl", "large.jsonl", "escapes.jsonl", "numbers.jsonl", "wide.csv", "dates.csv"]:
        path = bench.file(name, f"{maker} {name}")
        is_table = name.endswith("csv")
        peer = f"mongoimport --quiet {bench.uri} -c in -j 4 {'--type csv --headerline' if is_table else ''} {path}"
        contenders = [
            Contender("mongopipe import", f"mongopipe import -C in {path}", stored),
            # It leaves dates as text.
            Contender("mongoimport, 4 workers", peer, None if name == "dates.csv" else stored),
            Contender(
                "mongopipe import, from a pipe",
                f"cat {path} | mongopipe import -C in -FORMAT {path.suffix[1:]}",
                stored,
            ),
        ]
        bench.compare(f"{name} in", contenders, before=lambda: bench.empty("in"), runs=1)
        with path.open() as file:
            flags = f"--type csv -f {file.readline()}" if is_table else ""
        contenders = [
            Contender("mongopipe export", f"mongopipe export -C in {flags}"),
            Contender("mongoexport", f"mongoexport --quiet {bench.uri} -c in {flags}"),
            Contender("mongodump, raw BSON", f"mongodump --quiet {bench.uri} -c in -o -"),
        ]
        bench.compare(f"{name} out", contenders, runs=1)


def formats(bench: Bench) -> None:
    maker = f"{sys.executable} {Path(__file__).parent}/shapes.py"

    def stored() -> object:
        return bench.stored("in", projection={"_id": False})

    plain = bench.sample("rows", 200_000)
    bench.empty("in")
    bench.run(f"mongopipe import -C in {plain}")
    for packed in ["table.csv.gz", "table.csv.zst"]:
        subprocess.run(
            f"mongopipe export -QUIET -C in -f {ROW_FIELDS} -OUT {bench.data / packed}", shell=True, check=True
        )
    paths = [plain, bench.data / "table.csv.gz", bench.data / "table.csv.zst"]
    paths += [bench.file(name, f"{maker} {name} < {plain}") for name in ["table.xml", "table.xlsx"]]
    contenders = [
        Contender(f"mongopipe import, {''.join(path.suffixes)}", f"mongopipe import -C in {path}", stored)
        for path in paths
    ]
    title = "200,000 rows in each packing and format (goal: under 1.2x)"
    bench.compare(title, contenders, before=lambda: bench.empty("in"))


def memory(bench: Bench) -> None:
    """Peak memory at one and at ten times the input."""
    for kind, count, flags in [("orders", 100_000, ""), ("rows", 200_000, "-FORMAT csv")]:
        for copies in [1, 10]:
            bench.empty("in")
            path = bench.file(f"{kind}-no-id", f"sed 's/\"_id\":{{[^}}]*}},//' {bench.sample(kind, count)}")
            _, importing = bench.run(f"mongopipe import -C in {flags} {f'{path} ' * copies}")
            _, exporting = bench.run(f"mongopipe export -C in {flags}")
            print(f"{count * copies:>9,} {kind}: import {importing:.0f} MB, export {exporting:.0f} MB", flush=True)
    bench.empty("in")
