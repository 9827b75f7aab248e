"""get, put and rule."""

from harness import Bench, Contender


def load_orders(bench: Bench) -> None:
    if bench.db.orders.estimated_document_count() != 300_000:
        bench.empty("orders")
        bench.run(f"mongopipe put -C orders -NOW file://{bench.sample('orders', 300_000)}")
        bench.client.admin.command("fsync")


def get(bench: Bench) -> None:
    load_orders(bench)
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
            Contender("mongoexport", f"mongoexport --quiet {bench.uri} -c orders -q {one}", bench.read_back, goal=2),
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
