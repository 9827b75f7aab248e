"""The same work over a link with a round trip of 20 ms, made by a proxy on loopback."""

import queue
import socket
import threading
import time
from contextlib import suppress

from harness import Bench, Contender

ONE_WAY = 0.010


def delay(source: socket.socket, sink: socket.socket) -> None:
    """Each piece is held for the same time, and none waits for another, as on a long wire."""
    pieces: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def deliver() -> None:
        with suppress(OSError):
            while (piece := pieces.get())[1]:
                time.sleep(max(0, piece[0] - time.perf_counter()))
                sink.sendall(piece[1])
            sink.shutdown(socket.SHUT_WR)

    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=deliver, daemon=True).start()
    with suppress(OSError):
        while data := source.recv(1 << 20):
            pieces.put((time.perf_counter() + ONE_WAY, data))
    pieces.put((0, b""))


def proxy(port: int) -> int:
    listener = socket.create_server(("127.0.0.1", 0))

    def accept() -> None:
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for pair in (ends, ends[::-1]):
                threading.Thread(target=delay, args=pair, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return int(listener.getsockname()[1])


def link(bench: Bench) -> None:
    bench.load("orders")
    far = f"mongodb://127.0.0.1:{proxy(bench.port)}/bench?directConnection=true"
    bench.compare(
        "20 ms away: 300,000 orders out",
        [
            Contender("mongopipe export", f"mongopipe export -H {far} -C orders"),
            Contender("mongodump, raw BSON", f"mongodump --quiet {far} -c orders -o -", goal=1),
            Contender("mongopipe export -THREADS 4", f"mongopipe export -H {far} -C orders -THREADS 4"),
            Contender("mongopipe export, zstd on the wire", f"mongopipe export -H {far}&compressors=zstd -C orders"),
        ],
        runs=3,
    )
    orders = bench.sample("orders", 100_000)
    bench.compare(
        "20 ms away: 100,000 orders in",
        [
            Contender("mongopipe import", f"mongopipe import -H {far} -C in {orders}", lambda: bench.stored("in")),
            Contender(
                "mongoimport, 4 workers",
                f"mongoimport --quiet {far} -c in -j 4 {orders}",
                lambda: bench.stored("in"),
                goal=2,
            ),
            Contender("mongopipe put", f"mongopipe put -H {far} -C in file://{orders}", lambda: bench.stored("in")),
        ],
        before=lambda: bench.empty("in"),
        runs=3,
    )
    bench.compare(
        "20 ms away: one document",
        [
            Contender("mongopipe get", f"mongopipe get -H {far} -C orders -LIM 1 -SDF"),
            Contender("mongoexport", f"mongoexport --quiet {far} -c orders --limit 1"),
        ],
    )
