"""sync."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import bson
import pymongo

from harness import Bench, Contender, digest
from streams import PEER, delays, now, running, spread


def sync(bench: Bench) -> None:
    bench.load("orders")
    with bench.second_server() as target:
        ours = f"mongopipe sync -FROM {bench.uri} -H {target.uri} -CREATE -CHECKPOINTCOLLECTION bench.checkpoints"

        def clear() -> None:
            for name in ["checkpoints", "orders", "mixed"]:
                target.empty(name)

        pipe = f"mongodump --quiet {bench.uri} -c orders --archive | mongorestore --quiet {target.uri} --archive"
        bench.compare(
            "Copying 300,000 orders",
            [
                Contender(
                    "mongopipe sync -ONCE",
                    f"{ours} -ONCE -COLLECTIONS bench.orders,bench.orders",
                    lambda: target.stored("orders"),
                ),
                Contender("mongodump | mongorestore", pipe, lambda: target.stored("orders"), goal=2),
                Contender(
                    "floor: mongopipe import of raw BSON",
                    f"mongopipe import -H {target.uri} -C orders {bench.dump('orders')}",
                ),
            ],
            before=clear,
            runs=3,
        )
        base = bench.sample("orders", 100_000)
        bench.empty("mixed")
        bench.run(f"mongopipe import -C mixed {base}")
        start, count = now(bench), 50_000
        write_mixed_changes(bench, count)

        def reset() -> None:
            clear()
            target.run(f"mongopipe import -H {target.uri} -C mixed {base}")
            target.client.admin.command("fsync")

        def same() -> object:
            assert target.stored("mixed") == bench.stored("mixed")
            return digest([])

        bench.compare(
            "A backlog of 50,000 mixed changes",
            [
                Contender(
                    "mongopipe sync, exactly once",
                    f"{ours} -ONCE -CHANGESONLY -START {start} -COLLECTIONS bench.mixed,bench.mixed",
                    same,
                ),
                Contender(
                    "pymongo watch + bulk_write",
                    f"{PEER} apply {bench.uri} mixed {start} {count} {target.uri}",
                    same,
                    goal=2,
                ),
                Contender(
                    "the same, unordered (unsafe)",
                    f"{PEER} unordered {bench.uri} mixed {start} {count} {target.uri}",
                    same,
                ),
            ],
            before=reset,
            runs=1,
        )
        bench.empty("live")
        bench.db.create_collection("live")
        with running(f"{ours} -COLLECTIONS bench.live,bench.live", "following"), target.db.live.watch() as copies:
            # Five documents in each of 200 writes a second, timed to the last of them.
            arrivals = (event["fullDocument"]["n"] for event in copies if event["fullDocument"]["i"] == 4)
            lags = delays(lambda n: bench.db.live.insert_many({"n": n, "i": i} for i in range(5)), arrivals, 2000, 200)
            print(f"  from write to copy, at 1,000 changes a second: {spread(lags)}")


def write_mixed_changes(bench: Bench, count: int) -> None:
    """Four in ten are inserts, four updates, one a replacement and one a delete."""
    rng = random.Random(1)
    orders = list(bench.db.mixed.find(limit=count))
    changes: list[Any] = []
    for number, order in enumerate(orders):
        key = {"_id": order["_id"]}
        choices = [
            pymongo.InsertOne({**order, "_id": number}),
            pymongo.UpdateOne(key, {"$set": {"no": -1 - number, "customer.name": "changed"}}),
            pymongo.ReplaceOne(key, {**order, "note": "replaced"}),
            pymongo.DeleteOne(key),
        ]
        changes += rng.choices(choices, [4, 4, 1, 1])
    bench.db.mixed.with_options(write_concern=pymongo.WriteConcern(1)).bulk_write(changes)
    bench.client.admin.command("fsync")


def fill_small_collections(bench: Bench, count: int) -> None:
    """The database `many`, whose collections each have 100 orders and two indexes."""
    bench.client.drop_database("many")
    orders = list(bench.db.orders.find(limit=100))
    for number in range(count):
        collection = bench.client.many[f"c{number}"]
        collection.create_indexes([pymongo.IndexModel("no", unique=True), pymongo.IndexModel("customer.name")])
        collection.insert_many(orders)
    bench.client.admin.command("fsync")


def many(bench: Bench) -> None:
    bench.load("orders")
    with bench.second_server() as target:
        ours = f"mongopipe sync -FROM {bench.uri} -H {target.uri} -COLLECTIONS many.%,many.% -CREATE -ONCE -QUIET"
        ours += " -CHECKPOINTCOLLECTION bench.checkpoints"

        def clear() -> None:
            target.client.drop_database("many")
            target.empty("checkpoints")

        def contents() -> object:
            database = target.client.many
            names = sorted(database.list_collection_names())
            return tuple(
                (database[name].count_documents({}), *sorted(database[name].index_information())) for name in names
            )

        def create_only(count: int = 200) -> None:
            indexes = [pymongo.IndexModel("no", unique=True), pymongo.IndexModel("customer.name")]
            database = target.client.get_database("many", write_concern=pymongo.WriteConcern("majority"))
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(lambda number: database[f"c{number}"].create_indexes(indexes), range(count)))

        source, copy = (uri.removesuffix("bench") for uri in (bench.uri, target.uri))
        pipe = f"mongodump --quiet {source} -d many --archive | mongorestore --quiet {copy} --archive"
        fill_small_collections(bench, 200)
        contenders = [
            Contender("mongopipe sync -ONCE", ours, contents),
            Contender("mongodump | mongorestore", pipe, contents, goal=2),
            Contender("floor: making them empty, 16 at once", create_only),
        ]
        bench.compare("Copying 200 small indexed collections", contenders, before=clear, runs=3)
        for count in (150, 1500):
            fill_small_collections(bench, count)
            clear()
            start = target.db.command("ping")["operationTime"]
            seconds, peak = bench.run(ours)
            saves = target.client.local["oplog.rs"].find({"ns": "bench.checkpoints", "ts": {"$gt": start}})
            written = sum(len(bson.encode(save)) for save in saves)
            clear()
            started = time.perf_counter()
            create_only(count)
            floor = time.perf_counter() - started
            cost = f"{peak:.0f} MB, {written / 1e6:.2f} MB of checkpoint writes"
            print(f"  {count} collections: {seconds:.1f} s (floor {floor:.1f} s), {cost}")
        bench.client.drop_database("many")


def verify(bench: Bench) -> None:
    """MONGOPIPE_BASELINE names an earlier build, which looks each document up, to be timed beside this one."""
    bench.load("orders")
    bench.load("rows")
    with bench.second_server() as target:
        flags = f"sync -FROM {bench.uri} -H {target.uri} -COLLECTIONS bench.orders,bench.orders;bench.rows,bench.rows"
        bench.run(f"mongopipe {flags} -CREATE -ONCE -CHECKPOINTCOLLECTION bench.checkpoints")
        target.client.admin.command("fsync")
        contenders = [Contender("mongopipe sync -VERIFY", f"mongopipe {flags} -VERIFY")]
        if baseline := os.environ.get("MONGOPIPE_BASELINE"):
            contenders.append(Contender("the earlier build", f"{baseline} {flags} -VERIFY", goal=3))
        bench.compare("Verifying 300,000 orders and 500,000 rows", contenders)
