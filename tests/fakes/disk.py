"""Makes a running bot's database fail as it does on a full disk."""

import sqlite3

from bot.store.postgres.database import StatementFailed


class FailingDisk:
    """Writes fail until `mend` is called; so do reads, unless it is `readable`. Only those that hold `only`."""

    def __init__(self, bot, *, readable=True, only=""):
        self.refused = []
        self._bot = bot
        self._readable = readable
        self._only = only
        if bot.database_url:
            self._patched = bot.host.journal.database, "query"
        else:
            self._patched = bot.host.journal._db, "execute_fetchall"
        self._execute = getattr(*self._patched)
        setattr(*self._patched, self._fail)

    async def _fail(self, sql, *values, **options):
        is_write = sql.startswith("INSERT") or "fence(" in sql
        # With its lease, a process would lose its platform too, which tests/failover covers.
        if (self._readable and not is_write) or "leases" in sql or self._only not in str(values):
            return await self._execute(sql, *values, **options)
        self.refused.append(str(values))
        self._bot.stage.changed()
        failure = StatementFailed if self._bot.database_url else sqlite3.OperationalError
        raise failure("database or disk is full" if self._readable else "disk I/O error")

    async def has_refused(self, text):
        await self._bot.until(lambda: any(text in values for values in self.refused))

    def mend(self):
        delattr(*self._patched)
