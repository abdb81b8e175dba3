"""`steerbot runs`: who asked, steered, answered, approved and stopped, and what ran. It only reads."""

import asyncio
import json
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from math import inf
from pathlib import Path
from typing import Any

from tabulate import tabulate

from bot.audit.details import details_page
from bot.audit.lines import lines_of
from bot.audit.requests import request_at
from bot.audit.trail import Overview, Trail, moment, overview, requests_in
from bot.cli.report_options import DAY
from bot.config.secrets import Masker
from bot.config.settings import Settings
from bot.core.errors import SteerbotError
from bot.core.events import Record
from bot.core.text import brief, visible
from bot.store import codec
from bot.store.images import Images
from bot.store.journal import Journal
from bot.store.ledger import Selection
from bot.store.opening import has_journal, open_journal

_SEE_THE_LIST = "`steerbot runs` lists their ids."


async def runs(settings: Settings, options: Namespace, env: Mapping[str, str]) -> int:
    id = options.id.strip().lower()
    if not id and (options.html or options.step):
        raise SteerbotError(f"--html and --step are for one run, so name it. {_SEE_THE_LIST}")
    if await has_journal(settings):
        async with open_journal(settings) as journal:
            if id:
                await _show(journal, id, options, Masker(env))
            else:
                _print_list(await _overviews(journal, options), options)
    elif id:
        raise SteerbotError(f"There is no run {id}. {_SEE_THE_LIST}")
    else:
        _print_list([], options)
    return 0


def selection_in(options: Namespace) -> Selection:
    until = inf if options.until is None else options.until + DAY
    return Selection(options.channel, options.person, options.since or 0, until)


async def _overviews(journal: Journal, options: Namespace) -> list[Overview]:
    threads: dict[str, list[Record]] = {}
    overviews = []
    for run, ref in await journal.runs("", options.limit, selection_in(options), options.state):
        if ref.key not in threads:
            threads[ref.key] = await journal.records(ref.key)
        overviews.append(overview(Trail.of(run, ref, threads[ref.key])))
    return overviews


def _print_list(overviews: Sequence[Overview], options: Namespace) -> None:
    columns = ("id", "started", "requester", "outcome", "cost", "cached", "task")
    rows = [[visible(brief(getattr(each, column), 50)) for column in columns] for each in overviews]
    if options.json:
        print(json.dumps(list(map(asdict, overviews)), indent=2))
    elif rows:
        print(tabulate(rows, columns, disable_numparse=True))
    else:
        print("No run matches." if options.state or selection_in(options) != Selection() else "No runs yet.")


async def _show(journal: Journal, id: str, options: Namespace, mask: Masker) -> None:
    found = await journal.runs(id, limit=2)
    if len(found) != 1:
        raise SteerbotError(f"{'More than one run begins with' if found else 'There is no run'} {id}. {_SEE_THE_LIST}")
    [(run, ref)] = found
    records = await journal.records(ref.key)
    trail = Trail.of(run, ref, records)
    if options.html:
        await asyncio.to_thread(_write_page, await details_page(journal, trail, mask), Path(f"run-{run}.html"))
    elif options.step:
        request = request_at(options.step, run, ref, records)
        request["messages"] = await Images(journal, ref).put_into(request["messages"])
        print(json.dumps(request, indent=2))
    elif options.json:
        whole = {"events": list(map(_export, trail.records)), "requests": await requests_in(trail, journal)}
        print(json.dumps(asdict(overview(trail)) | whole, indent=2))
    else:
        print(f"Run {run} in {ref.key}", *lines_of(trail, await requests_in(trail, journal)), sep="\n")


def _write_page(page: bytes, path: Path) -> None:
    """To standard output, unless that is a screen."""
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(page)
        return
    try:
        path.write_bytes(page)
    except OSError as error:
        raise SteerbotError(f"Cannot write {path}: {error.strerror}. Redirect the output to a file.") from None
    print(f"Wrote {path}.")


def _export(record: Record) -> dict[str, Any]:
    data = json.loads(codec.encode(record.event))
    return {"time": moment(record.at), "event": type(record.event).__name__, "data": data}
