"""Writes the rows to a workbook with pymongo and openpyxl: workbook_peer.py URI FIELDS COUNT"""

import sys
from typing import Any

import openpyxl
import pymongo

uri, fields, count = sys.argv[1], sys.argv[2].split(","), int(sys.argv[3])
client: pymongo.MongoClient[dict[str, Any]] = pymongo.MongoClient(uri)
book = openpyxl.Workbook(write_only=True)
sheet = book.create_sheet()
sheet.freeze_panes = "A2"
sheet.append(fields)
for document in client.get_database()["rows"].find({}, fields, limit=count):
    sheet.append([document.get(name) for name in fields])
book.save(sys.stdout.buffer)
