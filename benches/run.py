"""The benchmark. `scripts/bench` starts a server and runs this."""

import argparse
import os
import subprocess
from pathlib import Path

import adapter
import bulk
import chart
import link
import replica
import sinks
import streams
from harness import Bench

GROUPS = {
    "get": adapter.get,
    "put": adapter.put,
    "rules": adapter.rules,
    "backfill": adapter.backfill,
    "export": bulk.export,
    "shaping": bulk.shaping,
    "import": bulk.import_,
    "upsert": bulk.upsert,
    "shapes": bulk.shapes,
    "formats": bulk.formats,
    "memory": bulk.memory,
    "watch": streams.watch,
    "sync": replica.sync,
    "many": replica.many,
    "verify": replica.verify,
    "ingest": sinks.ingest,
    "load": sinks.load,
    "link": link.link,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--data", type=Path, required=True, help="where generated inputs are kept")
    parser.add_argument("--scratch", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="draw the headline ratios into this SVG file")
    parser.add_argument("groups", nargs="*", help=f"default: all of {', '.join(GROUPS)}")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"unknown groups: {', '.join(unknown)}")
    bench = Bench(options.port, options.data, options.scratch, options.runs)
    os.environ["MONGOPIPE_URI"] = bench.uri
    tools = subprocess.check_output(["mongoimport", "--version"], text=True).splitlines()[0]
    print(f"mongod {bench.client.server_info()['version']}; {tools}")
    for name in options.groups or GROUPS:
        GROUPS[name](bench)
    if options.chart:
        options.chart.write_text(chart.draw(bench.ratios))


main()
