"""The README's chart of the headline ratios."""

from xml.sax.saxutils import escape

# The label of each bar, by the comparison and the peer that it is taken from.
HEADLINES = {
    ("300,000 orders to JSON", "mongodump, raw BSON"): "export JSON, against mongodump's raw BSON",
    ("500,000 rows to CSV, given the fields", "mongoexport, given the fields"): "export CSV, against mongoexport",
    ("300,000 orders from JSON", "mongoimport, 4 workers"): "import JSON, against mongoimport -j 4",
    ("500,000 rows from CSV", "mongoimport"): "import CSV, against mongoimport",
    ("100,000 upserts, new keys", "mongoimport"): "upsert new keys, against mongoimport",
    ("100,000 orders, all or nothing", "mongoimport (not atomic)"): "atomic put, against mongoimport",
    ("One document, whole process", "mongoexport"): "get one document, against mongoexport",
    ("A backlog of 200,000 events", "pymongo + orjson"): "watch, against pymongo + orjson",
    ("Copying 300,000 orders", "mongodump | mongorestore"): "sync, against mongodump | mongorestore",
    ("500,000 rows into MonetDB", "mongoexport, then COPY"): "load, against mongoexport + COPY",
}
LEFT, WIDTH, ROW = 310, 370, 26


def draw(ratios: dict[tuple[str, str], float]) -> str:
    bars = [(label, ratios[key]) for key, label in HEADLINES.items()]
    unit, height = WIDTH / max(ratio for _, ratio in bars), ROW * (len(bars) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="20" font-weight="bold">Times as fast as the peer (the line is 1×)</text>',
    ]
    for row, (label, ratio) in enumerate(bars, 1):
        top = ROW * row + 8
        parts += [
            f'<text x="{LEFT - 8}" y="{top + 14}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{ratio * unit:.0f}" height="18" fill="#2b7a78"/>',
            f'<text x="{LEFT + ratio * unit + 6:.0f}" y="{top + 14}">{ratio:.1f}×</text>',
        ]
    parts += [f'<path d="M{LEFT + unit:.0f} {ROW + 4}V{height - ROW + 4}" stroke="black"/>', "</svg>\n"]
    return "\n".join(parts)
