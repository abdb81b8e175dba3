"""A run as one HTML file. It has no script, loads nothing, and every text in it is masked and escaped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from html import escape
from importlib.resources import files

from bot.audit.timeline import Item, Passage, timeline
from bot.audit.trail import Trail, overview, requests_in
from bot.concurrency import in_own_thread
from bot.core import events as e
from bot.core.inputs import MAX_FILE_BYTES
from bot.core.masking import Mask
from bot.core.text import brief, count, duration, head_and_tail, visible
from bot.store.journal import Journal

_TEXT_LIMITS = (40_000, 10_000, 2_000, 300)  # characters of one text; each is tried until the file can be posted
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_DIFF_TAGS = {"+": "ins", "-": "del"}


async def details_page(journal: Journal, trail: Trail, mask: Mask) -> bytes:
    """`mask` is for secrets that were not yet known when the run was stored."""
    requests = await requests_in(trail, journal)
    return await in_own_thread(lambda: _fitted(trail, requests, mask))


def _fitted(trail: Trail, requests: Mapping[str, str], mask: Mask) -> bytes:
    items = timeline(trail, requests)
    for limit in _TEXT_LIMITS:
        page = _Writer(mask, limit).page(trail, items).encode(errors="replace")
        if len(page) <= MAX_FILE_BYTES:
            break
    return page


@dataclass(frozen=True, slots=True)
class _Writer:
    mask: Mask
    limit: int

    def page(self, trail: Trail, items: Sequence[Item]) -> str:
        summary = overview(trail)
        events = trail.events
        spent = [event for event in events if isinstance(event, e.Spent)]
        began = next(record.at for record in trail.records if isinstance(record.event, e.RunStarted))
        facts = {
            "Outcome": summary.outcome,
            "Asked by": summary.requester,
            "Started": f"{datetime.fromtimestamp(began, UTC):%Y-%m-%d %H:%M} UTC",
            "Took": duration(max(item.at for item in items) - began),
            "Model": next((event.model for event in events if isinstance(event, e.RunPrepared)), "none"),
            "Steps": f"{sum(isinstance(event, e.ModelReplied) for event in events):,}",
            "Used": count(sum(event.input_tokens + event.output_tokens for event in spent), "token"),
            "Cost": summary.cost,
        }
        listed = "".join(f"<div><dt>{name}</dt><dd>{self._text(value)}</dd></div>" for name, value in facts.items())
        style = files(__package__).joinpath("details.css").read_text(encoding="utf-8")
        entries = "\n".join(map(self._item, items))
        return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Run {self._text(trail.run)}</title>
<style>{style}</style>
</head>
<body>
<header>
<p>Run {self._text(trail.run)}</p>
<h1>{self._text(brief(self.mask(summary.task), 140))}</h1>
<dl>{listed}</dl>
</header>
<main><ol>
{entries}
</ol></main>
</body>
</html>
"""

    def _item(self, item: Item) -> str:
        remarks = f" <small>{self._text(' · '.join(item.remarks))}</small>" if item.remarks else ""
        heading = f"<b>{self._text(item.title)}</b>{remarks}"
        body = "".join(map(self._passage, item.passages))
        if any(passage.label for passage in item.passages) or item.is_folded:
            content = f"<details{'' if item.is_folded else ' open'}><summary>{heading}</summary>{body}</details>"
        else:
            content = f"<div>{heading}{body}</div>"
        return f'<li class="{item.tone}"><time>{datetime.fromtimestamp(item.at, UTC):%H:%M:%S}</time>{content}</li>'

    def _passage(self, passage: Passage) -> str:
        label = f"<h2>{passage.label}</h2>" if passage.label else ""
        text = self._text(passage.text)
        if passage.style == "words":
            return f'{label}<p dir="auto">{text}</p>'
        if passage.style == "diff":
            text = "\n".join(map(_diff_line, text.split("\n")))
        return f"{label}<pre>\n{text}</pre>"  # a browser drops the first line break

    def _text(self, text: str) -> str:
        return escape(visible(head_and_tail(self.mask(text).replace("\r\n", "\n"), self.limit)))


def _diff_line(line: str) -> str:
    tag = _DIFF_TAGS.get(line[:1])
    return f"<{tag}>{line}</{tag}>" if tag else line
