"""Which process runs a platform's threads: the one whose lease has not run out, by the database's clock.

The holder counts on less than that, from before it asked and by its own clock. So it has stopped, and its commands are
dead, before another can begin, and the two machines need not agree on the time of day.
"""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from math import inf
from typing import Any, Protocol

import psutil

from bot.concurrency import Tasks
from bot.core.errors import StoreError
from bot.core.tenure import Tenure, steady_time
from bot.store.journal import AlreadyOwned, Candidacy
from bot.store.postgres.fencing import Epochs

log = logging.getLogger(__name__)
# Shares of a lease.
_RENEW_EVERY = 1 / 8
_CERTAIN = 3 / 4  # the rest is for killing commands
_FIRST_CHANCE = 1 / 4  # after an outage, for the holder, whose disk may have threads' files
_LOOK_SECONDS = 0.25
_ANSWER_SECONDS = 2

_AGE = "extract(epoch FROM clock_timestamp() - leases.renewed_at)::float8"
_LOOK = f"SELECT holder, renewed_at, {_AGE}, seconds FROM leases WHERE platform = $1"
_ADDRESS = f"SELECT address FROM leases WHERE platform = $1 AND {_AGE} < seconds"
_TAKE = f"""
    INSERT INTO leases (platform, epoch, holder, renewed_at, seconds, address) VALUES ($1, 1, $2, now(), $3, $4)
    ON CONFLICT (platform) DO UPDATE
        SET epoch = leases.epoch + 1, holder = $2, renewed_at = now(), seconds = $3, address = $4
        WHERE leases.seconds = 0 OR {_AGE} >= leases.seconds OR leases.holder = $2
    RETURNING epoch
"""
_RENEW = "UPDATE leases SET renewed_at = now() WHERE platform = $1 AND epoch = $2 AND seconds > 0 RETURNING epoch"
_RELEASE = "UPDATE leases SET seconds = 0 WHERE platform = $1 AND epoch = $2"


class Query(Protocol):
    async def __call__(self, sql: str, *parameters: object, seconds: float, urgent: bool) -> list[Any]:
        """It may send the statement twice. An `urgent` one waits behind no other, so it may need a new connection."""


@dataclass(frozen=True, slots=True)
class _Lease:
    """As one look found it."""

    holder: str
    renewed_at: datetime
    age: float
    seconds: float  # 0 once it is given up

    @property
    def seems_abandoned(self) -> bool:
        machine, pid, _ = self.holder.rsplit(":", 2)
        is_dead = machine == socket.gethostname() and not psutil.pid_exists(int(pid))
        return is_dead or self.age > 2 * _RENEW_EVERY * self.seconds


class Leases:
    def __init__(self, query: Query, epochs: Epochs, seconds: float) -> None:
        self._query = query
        self._epochs = epochs
        self._seconds = seconds
        self._me = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"
        self._wanted: set[str] = set()

    async def leader_address(self, platform: str) -> str:
        """Not urgent, since anyone who can reach a standby's port makes it ask."""
        found = await self._ask(_ADDRESS, platform, urgent=False)
        return next((address for (address,) in found), "")

    @asynccontextmanager
    async def own(self, platform: str, candidacy: Candidacy | None) -> AsyncIterator[Tenure]:
        if platform in self._wanted:
            raise _taken(platform, self._me)
        self._wanted.add(platform)
        try:
            taking = self._stand_by(platform, candidacy) if candidacy else self._take_unless_in_use(platform)
            async with self._keeping(*await taking) as tenure:
                yield tenure
        finally:
            self._wanted.remove(platform)

    async def _stand_by(self, platform: str, candidacy: Candidacy) -> tuple[Tenure, int]:
        leader = ""
        patient_until = -inf
        while True:
            try:
                lease = await self._look(platform)
                patient_until = min(patient_until, steady_time() + _FIRST_CHANCE * self._seconds)
                is_free = lease is None or (lease.age >= lease.seconds and steady_time() >= patient_until)
                if is_free and (taken := await self._take(platform, candidacy.address)):
                    return taken
                if lease and lease.holder != leader:
                    leader = lease.holder
                    candidacy.on_standing_by(leader)
            except StoreError as error:
                if patient_until != inf:
                    log.warning("Cannot tell who leads %s. %s", platform, error)
                patient_until = inf
            await asyncio.sleep(_LOOK_SECONDS)

    async def _take_unless_in_use(self, platform: str) -> tuple[Tenure, int]:
        """It waits out the lease of a process that has crashed, as a lock in the data folder would be free."""
        first = lease = await self._look(platform)
        while True:
            if (lease is None or lease.age >= lease.seconds) and (taken := await self._take(platform, "")):
                return taken
            if lease and not (first and first.renewed_at == lease.renewed_at and lease.seems_abandoned):
                raise _taken(platform, lease.holder)
            await asyncio.sleep(_LOOK_SECONDS)
            lease = await self._look(platform)

    async def _look(self, platform: str) -> _Lease | None:
        """Another's lease, unless it was given up."""
        leases = (_Lease(*row) for row in await self._ask(_LOOK, platform))
        return next((lease for lease in leases if lease.seconds and lease.holder != self._me), None)

    async def _take(self, platform: str, address: str) -> tuple[Tenure, int] | None:
        until = self._certain_until()
        taken = await self._ask(_TAKE, platform, self._me, self._seconds, address)
        return next(((Tenure(platform, until), epoch) for (epoch,) in taken), None)

    def _certain_until(self) -> float:
        return steady_time() + _CERTAIN * self._seconds

    @asynccontextmanager
    async def _keeping(self, tenure: Tenure, epoch: int) -> AsyncIterator[Tenure]:
        self._epochs.hold(tenure.platform, epoch)
        tasks = Tasks()
        tasks.spawn(self._keep_renewing(tenure, epoch))
        tasks.spawn(_notice_lapse(tenure))
        try:
            yield tenure
        finally:
            await tasks.close()
            self._epochs.let_go(tenure.platform)
            has_held = tenure.holds  # otherwise it must run out, since commands elsewhere may not be dead yet
            tenure.end("it has given up its lease")
            if has_held:
                with suppress(StoreError):
                    await self._ask(_RELEASE, tenure.platform, epoch)

    async def _keep_renewing(self, tenure: Tenure, epoch: int) -> None:
        pause = interval = _RENEW_EVERY * self._seconds
        while True:
            await asyncio.sleep(pause)
            if not tenure.holds:
                return
            until = self._certain_until()
            try:
                is_renewed = await self._ask(_RENEW, tenure.platform, epoch)
            except StoreError as error:
                if pause == interval:
                    log.warning("Cannot renew the lease on %s. %s", tenure.platform, error)
                pause = min(interval / 2, _LOOK_SECONDS)
                continue
            pause = interval
            if is_renewed:
                tenure.extend(until)
            else:
                tenure.end("another process has taken over")

    async def _ask(self, sql: str, *parameters: object, urgent: bool = True) -> list[Any]:
        seconds = max(_ANSWER_SECONDS, self._seconds / 4)
        return await self._query(sql, *parameters, seconds=seconds, urgent=urgent)


async def _notice_lapse(tenure: Tenure) -> None:
    while tenure.holds:  # noqa: ASYNC110 (each renewal moves the moment)
        await asyncio.sleep(tenure.seconds_left)


def _taken(platform: str, holder: str) -> AlreadyOwned:
    return AlreadyOwned(
        f"Another steerbot process ({holder}) is already running {platform} on this database. Stop it first."
    )
