"""What a run reads or keeps beside its events waits for a database that is away, where a failure would end the run."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from bot.core.errors import DatabaseAway
from bot.core.tenure import Tenure
from bot.store.journal import Journal

P = ParamSpec("P")
T = TypeVar("T")
_SAFE_TO_REPEAT = ("value", "save_value", "save_upload", "spent_today", "spent_in_channel", "recall")
_RETRY_SECONDS = 0.2
_LONGEST_WAIT_SECONDS = 60  # a lease mostly ends sooner


async def patiently(tenure: Tenure, call: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
    now = asyncio.get_running_loop().time
    give_up_at = now() + _LONGEST_WAIT_SECONDS
    while True:
        tenure.check()
        try:
            return await call(*args, **kwargs)
        except DatabaseAway:
            if now() > give_up_at:
                raise
        await asyncio.sleep(_RETRY_SECONDS)


class _PatientJournal:
    def __init__(self, journal: Journal, tenure: Tenure) -> None:
        self._journal = journal
        self._tenure = tenure

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._journal, name)
        return partial(patiently, self._tenure, method) if name in _SAFE_TO_REPEAT else method


def patient(journal: Journal, tenure: Tenure) -> Journal:
    """Its other calls still fail at once, since an input that is not stored must not keep a stop waiting."""
    return cast(Journal, _PatientJournal(journal, tenure)) if tenure.can_end else journal
