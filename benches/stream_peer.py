"""The scripts that people write instead: stream_peer.py print|apply|unordered URI NAME START COUNT [TARGET]"""

import sys
from typing import Any

import orjson
import pymongo
from bson import Timestamp
from pymongo import DeleteOne, InsertOne, ReplaceOne, UpdateOne

mode, uri, name, start, count = sys.argv[1:6]
client: pymongo.MongoClient[dict[str, Any]] = pymongo.MongoClient(uri)
since = None if start == "now" else Timestamp(*map(int, start.split(":")))
stream = client.get_default_database()[name].watch(start_at_operation_time=since, batch_size=4096)
print("watching", file=sys.stderr, flush=True)
events = (event for _, event in zip(range(int(count)), stream, strict=False))

if mode == "print":
    for event in events:
        sys.stdout.buffer.write(orjson.dumps(event, default=str, option=orjson.OPT_APPEND_NEWLINE))
        if start == "now":
            sys.stdout.flush()
else:
    other: pymongo.MongoClient[dict[str, Any]] = pymongo.MongoClient(sys.argv[6], w="majority")
    target = other.get_default_database()[name]
    batch: list[Any] = []
    for number, event in enumerate(events, 1):
        match event["operationType"]:
            case "insert":
                batch.append(InsertOne(event["fullDocument"]))
            case "replace":
                batch.append(ReplaceOne(event["documentKey"], event["fullDocument"]))
            case "update":
                batch.append(UpdateOne(event["documentKey"], {"$set": event["updateDescription"]["updatedFields"]}))
            case _:
                batch.append(DeleteOne(event["documentKey"]))
        if len(batch) == 1000 or number == int(count):
            target.bulk_write(batch, ordered=mode == "apply")
            batch = []
