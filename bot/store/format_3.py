"""Moves format 2's images into files and its long texts behind outlines, one row at a time, since they may be huge."""

import json
import sqlite3
from pathlib import Path

from bot.core.images import reference_to
from bot.store import outlines, recall_index, values

_MAY_CHANGE = "SELECT seq FROM journal WHERE kind IN ('FilesSaved', 'Told') OR length(event) > ?"


def rewrite_events(db: sqlite3.Connection, data_dir: Path) -> None:
    for (seq,) in db.execute(_MAY_CHANGE, (outlines.LONG,)).fetchall():
        thread, kind, old = db.execute("SELECT thread, kind, event FROM journal WHERE seq = ?", (seq,)).fetchone()
        event = _without_images(old, data_dir, thread)
        if outline := outlines.outline_of(kind, event):
            db.execute("INSERT INTO whole_events VALUES (?, ?)", (seq, event))
            event = outline
        if event != old:
            db.execute("UPDATE journal SET event = ? WHERE seq = ?", (event, seq))
    recall_index.index_earlier_events(db)


def _without_images(text: str, data_dir: Path, thread: str) -> str:
    event = json.loads(text)
    if not event.get("images"):
        return text
    references = [reference_to(values.save(data_dir, thread, url.encode())) for url in event["images"]]
    return json.dumps(event | {"images": references}, separators=(",", ":"))
