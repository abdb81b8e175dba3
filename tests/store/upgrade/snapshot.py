"""Saves a team's data folder, projects and Slack as text, and puts them back in another folder at another time.

    saved/steerbot.sql   the database
    saved/files.jsonl    the rest of the data folder, and both projects
    saved/slack.jsonl    every message in Slack
    saved/facts.json     when it was saved, each story's thread, and what `steerbot runs --json` printed

Whatever format 1 derives from a path or a thread's id is saved as a {{placeholder}}. Every time, those within Slack's
ids included, is put back moved by one amount, so that the bot seems to have stopped a minute ago.
"""

import base64
import gzip
import hashlib
import json
import re
import sqlite3
import stat
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from tests.fakes.slack import Stored
from tests.fakes.stages.base import Seen

SAVED = Path(__file__).with_name("saved")
_DOWNTIME = 60  # seconds
_SECONDS_OF_A_TIME = re.compile(r"\b\d{10}(?=\.\d)")
_LEFT_OUT = ("steerbot.db", "steerbot.db-wal", "steerbot.db-shm", "terminal.log")


def save(team):
    places = _places(team)
    facts = {"saved at": int(time.time()), "threads": team.threads, "runs": team.released_runs}
    texts = {
        "steerbot.sql": _dump_database(team.data / "steerbot.db"),
        "files.jsonl": _lines(_describe_files(team)),
        "slack.jsonl": _lines(asdict(stored) for stored in team.stage.fake.messages.values()),
        "facts.json": json.dumps(facts, indent=2) + "\n",
    }
    for name, text in texts.items():
        for placeholder, value in places.items():
            text = text.replace(value, placeholder)
        (SAVED / name).write_text(text, encoding="utf-8")


def restore(team):
    saved_at = json.loads(_read("facts.json"))["saved at"]
    delay = int(time.time()) - _DOWNTIME - saved_at

    def moved(text):
        return _SECONDS_OF_A_TIME.sub(lambda seconds: str(int(seconds[0]) + delay), text)

    team.threads = json.loads(moved(_read("facts.json")))["threads"]
    places = _places(team)

    def filled(name):
        return re.sub(r"\{\{[a-z][a-z ]*\}\}", lambda placeholder: places[placeholder[0]], _read(name))

    _write_files(team.folder, _rows(filled("files.jsonl")))
    _write_database(team.data / "steerbot.db", moved(filled("steerbot.sql")))
    _fill_slack(team.stage.fake, _rows(moved(filled("slack.jsonl"))))
    team.released_runs = json.loads(moved(filled("facts.json")))["runs"]


def files_of(team, story):
    """The folder in which a story's thread works."""
    return team.data / "workspaces" / _workspace_name(team.threads[story]) / "files"


def _places(team):
    """What each placeholder stands for, by format 1's own rules."""
    sandbox = f"steerbot-blog-{_digest(str(team.blog))[:8]}"
    places = {
        "{{folder}}": str(team.folder),
        "{{sandbox of folder loop}}": sandbox,
        "{{workspace of folder loop}}": _digest(sandbox)[:16],
    }
    for story, thread in team.threads.items():
        workspace = _workspace_name(thread)
        places["{{workspace of " + story + "}}"] = workspace
        places["{{sandbox of " + story + "}}"] = _digest(str(team.data / "workspaces" / workspace))[:16]
    return places


def _workspace_name(thread):
    return _digest(f"slack:{thread}")[:16]


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def _read(name):
    return (SAVED / name).read_text(encoding="utf-8")


def _lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def _rows(lines):
    return [json.loads(line) for line in lines.splitlines()]


def _dump_database(path):
    """Unlike SQLite's own dump, it writes times as plain decimals."""
    lines = ["-- Written by tests/store/upgrade/make.py.", "BEGIN;"]
    with closing(sqlite3.connect(path)) as db:
        schema = db.execute("SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
        [(version,)] = db.execute("PRAGMA user_version")
        for kind, name, definition in schema:
            lines.append(f"{definition};")
            if kind == "table":
                for row in db.execute(f"SELECT * FROM {name}"):
                    lines.append(f"INSERT INTO {name} VALUES ({', '.join(map(_literal, row))});")
    return "\n".join([*lines, "COMMIT;", f"PRAGMA user_version = {version};", ""])


def _literal(value):
    if value is None:
        return "NULL"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return repr(value)


def _write_database(path, script):
    path.touch(mode=0o600)
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)
        db.execute("PRAGMA journal_mode = WAL")


def _describe_files(team):
    for root in (team.data, team.shop, team.blog):
        for path in (root, *sorted(root.rglob("*"))):
            if path.name in _LEFT_OUT or _is_in_sandbox_tmp(path):
                continue
            row = {"path": str(path.relative_to(team.folder)), "mode": f"{stat.S_IMODE(path.stat().st_mode):o}"}
            if path.is_dir():
                yield row
            elif not _is_checkpoint_store(path.parent):
                yield row | {"content": _encode(path.read_bytes())}
            elif path.name == "pack":
                yield row | {"pack": [_encode(content) for content in _packed(path.parent).values()]}
            else:
                yield row | {"checkpoint": _describe_checkpoint(path)}


def _is_in_sandbox_tmp(path):
    """A sandbox's /tmp holds only mount points, which are named after this machine's paths."""
    return any(parent.match("workspaces/*/tmp") for parent in path.parents)


def _encode(content):
    try:
        return {"text": content.decode()}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(content).decode()}


def _decode(content):
    return content["text"].encode() if "text" in content else base64.b64decode(content["base64"])


# A store of checkpoints is a pack of contents, and gzipped lists of [path, mode, digest, offset, size, stamp]. Some
# contents hold a path, and filling it in changes the digests and offsets. So an entry is saved as [path, mode, number
# of its content in the pack, stamp].


def _is_checkpoint_store(folder):
    return (folder / "pack").is_file() and (folder / "latest").is_file()


def _entries(checkpoint):
    with gzip.open(checkpoint, "rt") as lines:
        return [entry for line in lines for entry in json.loads(line)]


def _packed(store):
    """Contents by digest, in the pack's order."""
    pack = (store / "pack").read_bytes()
    spans = {
        (offset, size, digest)
        for checkpoint in store.iterdir()
        if checkpoint.name != "pack"
        for _, mode, digest, offset, size, _ in _entries(checkpoint)
        if stat.S_ISREG(mode)
    }
    return {digest: pack[offset : offset + size] for offset, size, digest in sorted(spans)}


def _describe_checkpoint(checkpoint):
    numbers = {digest: number for number, digest in enumerate(_packed(checkpoint.parent))}
    return [[path, f"{mode:o}", numbers.get(digest), stamp] for path, mode, digest, _, _, stamp in _entries(checkpoint)]


def _checkpoint_bytes(described, contents):
    entries = []
    for path, mode, number, stamp in described:
        if number is None:
            entries.append([path, int(mode, 8), "", 0, 0, stamp])
        else:
            digest = hashlib.sha256(contents[number]).hexdigest()
            offset = sum(map(len, contents[:number]))
            entries.append([path, int(mode, 8), digest, offset, len(contents[number]), stamp])
    return gzip.compress(_lines([entries] if entries else []).encode())


def _write_files(folder, rows):
    packs = {(folder / row["path"]).parent: list(map(_decode, row["pack"])) for row in rows if "pack" in row}
    for row in rows:
        path = folder / row["path"]
        contents = packs.get(path.parent)
        if "content" in row:
            path.write_bytes(_decode(row["content"]))
        elif "pack" in row:
            path.write_bytes(b"".join(contents))
        elif "checkpoint" in row:
            path.write_bytes(_checkpoint_bytes(row["checkpoint"], contents))
        else:
            path.mkdir()
        path.chmod(int(row["mode"], 8))


def _fill_slack(slack, rows):
    for row in rows:
        seen = Seen(**row["seen"])
        stored = Stored(**row | {"seen": seen})
        slack.messages[seen.id] = stored
        if stored.private:
            continue
        ts = stored.raw["ts"]
        root = stored.raw.get("thread_ts", ts)
        if root == ts:
            slack.channels[stored.channel][ts] = stored.raw
        else:
            slack.replies[stored.channel, root][ts] = stored.raw
        if seen.from_bot:
            slack.posts[seen.thread][seen.id] = seen
