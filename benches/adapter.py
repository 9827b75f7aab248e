"""get, put and rule."""

import os
import threading
import time

from harness import Bench, Contender


def get(bench: Bench) -> None:
    bench.load("orders")
    bench.compare(
        "300,000 orders to a file",
        [
            Contender("mongopipe get -QTY S", "mongopipe get -C orders -QTY S", lambda: bench.read_back("--jsonArray")),
            Contender("mongodump, raw BSON", f"mongodump --quiet {bench.uri} -c orders -o -", bench.dumped, goal=1),
            Contender("mongopipe get, through a pipe", "mongopipe get -C orders -QTY S | cat"),
            Contender("mongopipe rule", """mongopipe rule 'GET("MONGO", "-C orders -QTY S")'"""),
        ],
    )
    one = """'{"_id": {"$oid": "650000000000000000000007"}}'"""
    bench.compare(
        "One document, whole process",
        [
            Contender("mongopipe get", f"mongopipe get -C orders -Q {one} -SDF", bench.read_back),
            Contender("mongoexport", f"mongoexport --quiet {bench.uri} -c orders -q {one}", bench.read_back, goal=2.2),
            Contender("mongopipe rule", f"""mongopipe rule -Q {one} 'GET("MONGO", "-C orders -SDF")'"""),
        ],
        runs=201,
    )


def put(bench: Bench) -> None:
    orders = bench.sample("orders", 100_000)
    bench.empty("put")
    bench.run(f"mongopipe put -C put -NOW file://{orders}")
    ready = list(bench.raw("put"))

    def floor() -> None:
        with bench.client.start_session() as session, session.start_transaction(write_concern=bench.db.write_concern):
            for start in range(0, len(ready), 5000):
                bench.db.put.insert_many(ready[start : start + 5000], session=session)

    def stored() -> object:
        return bench.stored("put")

    bench.compare(
        "100,000 orders, all or nothing",
        [
            Contender("mongopipe put, from a file", f"mongopipe put -C put file://{orders}", stored),
            Contender("mongoimport (not atomic)", f"mongoimport --quiet {bench.uri} -c put {orders}", stored, goal=2.5),
            Contender("floor: ready BSON in a transaction", floor, stored),
            Contender("mongopipe put, from a pipe", f"cat {orders} | mongopipe put -C put", stored),
        ],
        before=lambda: bench.empty("put"),
    )


def rules(bench: Bench) -> None:
    """Set MONGOPIPE_BASELINE to the path of version 0.1.0 to time that as well."""
    orders = bench.sample("orders", 2000).read_text().splitlines()
    for name, commands in {"the same": "-C rules", "different": "-C rules -ARG n={}"}.items():
        path = bench.scratch / "put.rules"
        quoted = (order.replace('"', '""') for order in orders)
        path.write_text("".join(f'PUT("MONGO", "{commands.format(n)}", "{text}")\n' for n, text in enumerate(quoted)))

        def stored() -> object:
            return bench.stored("rules")

        contenders = [
            Contender("mongopipe rule", f"mongopipe rule -FILE {path}", stored),
            Contender("floor: one put", f"mongopipe put -C rules file://{bench.sample('orders', 2000)}", stored),
        ]
        if baseline := os.environ.get("MONGOPIPE_BASELINE"):
            contenders.append(Contender("mongopipe 0.1.0", f"{baseline} rule -FILE {path}", stored, goal=5))
        bench.compare(f"2,000 PUT rules with {name} commands", contenders, before=lambda: bench.empty("rules"))


def backfill(bench: Bench) -> None:
    orders, checkpoint = bench.sample("orders", 200_000), bench.scratch / "backfill.json"

    def reset() -> None:
        checkpoint.unlink(missing_ok=True)
        bench.empty("backfill")
        bench.run(f"mongopipe import -C backfill {orders}")
        bench.client.admin.command("fsync")

    def stored() -> object:
        return bench.stored("backfill")

    def update_many() -> None:
        bench.db.backfill.update_many({"v": None}, {"$set": {"v": 2}})

    command = "mongopipe put -C backfill -Q '{v: null}' -UPDATE '{$set: {v: 2}}' -SCOPE burst -BURST 1000"
    resumable = f"{command} -CHECKPOINT {checkpoint}"
    bench.compare(
        "A backfill of 200,000 orders",
        [
            Contender("mongopipe put -SCOPE burst -CHECKPOINT", resumable, stored),
            Contender("one updateMany", update_many, stored, goal=1 / 1.5),
            Contender("mongopipe put -SCOPE burst", command, stored),
        ],
        before=reset,
    )

    reset()
    waits: list[float] = []
    is_over = threading.Event()

    def write_ahead_of_it() -> None:
        # The first order that is still to do is in the burst that holds its locks now.
        after = bench.db.backfill.find_one(sort=[("_id", 1)])
        while after and not is_over.is_set():
            started = time.perf_counter()
            bench.db.backfill.update_one({"_id": after["_id"]}, {"$inc": {"seen": 1}})
            waits.append(time.perf_counter() - started)
            after = bench.db.backfill.find_one({"_id": {"$gt": after["_id"]}, "v": None}, sort=[("_id", 1)])

    writer = threading.Thread(target=write_ahead_of_it)
    writer.start()
    seconds, _ = bench.run(resumable)
    is_over.set()
    writer.join()
    verdict = "met" if max(waits) < 1 else "MISSED"
    print(f"  Beside {len(waits)} writes to its documents it took {seconds:.2f} s")
    print(f"  The slowest of those waited {max(waits):.3f} s  goal 1 s: {verdict}", flush=True)
