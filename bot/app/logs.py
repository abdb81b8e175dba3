"""One line for each thing that happens, with its run's id, and with no secret or message text."""

import atexit
import json
import logging
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener, RotatingFileHandler
from pathlib import Path
from queue import SimpleQueue

from bot.config.secrets import Masker, MaskingFormatter
from bot.core import events
from bot.core.state import Thread

log = logging.getLogger("bot.journal")
_FILE_BYTES = 1_000_000
_FIELDS = {"run": "run", "thread_key": "thread"}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        line |= {name: getattr(record, field) for field, name in _FIELDS.items() if hasattr(record, field)}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure(level: str, mask: Masker, file: Path | None = None) -> None:
    """JSON lines, or plain ones on a terminal. Other libraries log only warnings: their debug output holds chat."""
    plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S")
    writer: logging.Handler = logging.StreamHandler()
    if file:
        writer = RotatingFileHandler(file, maxBytes=_FILE_BYTES, backupCount=1, encoding="utf-8", delay=True)
    lines: SimpleQueue[logging.LogRecord] = SimpleQueue()  # so that a slow reader cannot block the event loop
    handler = QueueHandler(lines)
    listener = QueueListener(lines, writer)
    handler.setFormatter(MaskingFormatter(mask, plain if not file and sys.stderr.isatty() else _JsonFormatter()))
    listener.start()
    atexit.register(listener.stop)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("bot", "adapters"):
        logging.getLogger(package).setLevel(level.upper())


def log_journal(thread: Thread, records: Sequence[events.Record]) -> None:
    for record in records:
        level = logging.INFO
        match record.event:
            case events.MessageReceived(author=author, fate=fate):
                text = f"Message from {author.id}: {fate}."
            case events.RunStarted(requester=requester, job=job):
                text = f"Run started by {requester.id}: {job}."
            case events.RunEnded(outcome=outcome):
                text = f"Run ended: {outcome}."
            case events.RunRecovered():
                text = "Run recovered."
            case events.PromptClosed(id=id, verdict=verdict, by=by):
                text = f"Prompt {id} {verdict}" + (f" by {by.id}." if by else ".")
            case events.CallFinished(id=id, outcome=outcome):
                level = logging.DEBUG
                text = f"Call {id}: {outcome}."
            case _:
                continue
        log.log(level, "%s", text, extra={"run": record.run, "thread_key": thread.ref.key})
