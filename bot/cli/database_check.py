"""The doctor's check of a database server."""

import asyncio

from bot.chat.platform import Check
from bot.config.settings import Settings
from bot.core.text import count
from bot.store import folders
from bot.store.opening import database_url

_SUBJECT = "Database"


async def check_database(settings: Settings) -> list[Check]:
    url = database_url(settings)
    if not url:
        return []
    from bot.store.postgres import checking, migrating

    found = await checking.look_at(url)
    contents = count(found.threads, "thread") if found.format else "empty; the first start sets it up"
    if not found.threads and await asyncio.to_thread(folders.has_sqlite, settings.data_dir):
        contents += f"\nsteerbot move-data brings in what {settings.data_dir} holds"
    checks = [Check(_SUBJECT, f"PostgreSQL {found.version}, {contents}")]
    if found.format < migrating.FORMAT and not found.can_create:
        checks.append(Check(_SUBJECT, "its user cannot create tables", migrating.OWN_DATABASE))
    if not found.flushes:
        checks.append(Check(_SUBJECT, "a power cut would damage it", "Set fsync = on in postgresql.conf."))
    return checks
