"""Prints an input of an unusual shape: shapes.py NAME. The tables are made from CSV on standard input."""

import csv
import json
import random
import sys
import zipfile
from collections.abc import Iterable
from xml.sax.saxutils import escape

rng = random.Random(1)
RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def documents(items: Iterable[object]) -> None:
    sys.stdout.writelines(json.dumps(item, ensure_ascii=False) + "\n" for item in items)


def table(header: list[str], rows: Iterable[list[object]]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows([header, *rows])


def workbook() -> None:
    def cell(text: str) -> str:
        if text.replace(".", "", 1).isdigit():
            return f"<c><v>{text}</v></c>"
        return f'<c t="inlineStr"><is><t>{escape(text)}</t></is></c>'

    def relation(kind: str, target: str) -> str:
        return f'<Relationships><Relationship Id="r1" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/></Relationships>'

    rows = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in csv.reader(sys.stdin))
    sheets = '<sheets><sheet name="s" sheetId="1" r:id="r1"/></sheets>'
    with zipfile.ZipFile(sys.stdout.buffer, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("_rels/.rels", relation("officeDocument", "xl/workbook.xml"))
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{RELATIONSHIPS}">{sheets}</workbook>')
        book.writestr("xl/_rels/workbook.xml.rels", relation("worksheet", "worksheets/s.xml"))
        book.writestr("xl/worksheets/s.xml", f"<worksheet><sheetData>{rows}</sheetData></worksheet>")


match sys.argv[1]:
    case "tiny.jsonl":
        documents({"n": n} for n in range(500_000))
    case "large.jsonl":
        documents({"n": n, "text": rng.randbytes(500_000).hex()} for n in range(150))
    case "escapes.jsonl":
        documents({"text": "".join(rng.choices('ab"\\\n\t\x01é😀', k=500))} for _ in range(50_000))
    case "numbers.jsonl":
        documents({"vector": [rng.gauss(0, 1) for _ in range(384)]} for _ in range(10_000))
    case "wide.csv":
        table([f"c{n}" for n in range(500)], ([rng.randrange(10**6) for _ in range(500)] for _ in range(10_000)))
    case "dates.csv":
        days = [f"{day:02}/{month:02}/2024 09:30" for day in range(1, 29) for month in range(1, 13)]
        table([f"d{n}" for n in range(8)], ([*rng.choices(days, k=8)] for _ in range(200_000)))
    case "table.xml":
        print("<rows>")
        for record in csv.DictReader(sys.stdin):
            print("<row>", *(f"<{name}>{escape(text)}</{name}>" for name, text in record.items()), "</row>")
        print("</rows>")
    case _:
        workbook()
