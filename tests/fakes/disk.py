"""Makes a running bot's database fail as SQLite does."""

import sqlite3


class FailingDisk:
    """Writes fail until `mend` is called; so do reads, unless it is `readable`."""

    def __init__(self, bot, *, readable=True):
        self.refused = []
        self._bot = bot
        self._readable = readable
        self._database = bot.host.journal._db
        self._execute = self._database.execute_fetchall
        self._database.execute_fetchall = self._fail

    async def _fail(self, sql, values):
        if self._readable and not sql.startswith("INSERT"):
            return await self._execute(sql, values)
        self.refused.append(str(values))
        self._bot.stage.changed()
        raise sqlite3.OperationalError("database or disk is full" if self._readable else "disk I/O error")

    async def has_refused(self, text):
        await self._bot.until(lambda: any(text in values for values in self.refused))

    def mend(self):
        del self._database.execute_fetchall
