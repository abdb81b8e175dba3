"""Every write checks, in its own transaction, that this process has not been replaced: see `fence` in the schema."""

from collections.abc import Collection
from typing import Any, TypeAlias

from bot.store.postgres.database import SECONDS, Database

Fence: TypeAlias = Collection[tuple[str, int]]  # platforms, each with the epoch that must still be current


class Epochs:
    """The leases of this process. One that it has lost is remembered, so that a straggling write still fails."""

    def __init__(self) -> None:
        self._latest: dict[str, int] = {}
        self._held: set[str] = set()

    def hold(self, platform: str, epoch: int) -> None:
        self._latest[platform] = epoch
        self._held.add(platform)

    def let_go(self, platform: str) -> None:
        self._held.discard(platform)

    def of(self, platform: str) -> Fence:
        """For a write to one of its threads."""
        return [(platform, self._latest[platform])] if platform in self._latest else self.of_all()

    def of_all(self) -> Fence:
        """For a write that belongs to no thread. A process that never led, such as a command, has none to check."""
        return [(platform, self._latest[platform]) for platform in self._held or self._latest]


async def write(
    database: Database,
    epochs: Fence,
    sql: str,
    *parameters: object,
    seconds: float = SECONDS,
    urgent: bool = False,
) -> Any:
    """`sql` calls one function, whose result this returns, or changes one table. Raises `Replaced`."""
    fence = f"SELECT fence(${len(parameters) + 1}, ${len(parameters) + 2})"
    fenced = f"{fence}, ({sql})" if sql.startswith("SELECT") else f"WITH written AS ({sql}) {fence}"
    leases = [platform for platform, _ in epochs], [epoch for _, epoch in epochs]
    [row] = await database.query(fenced, *parameters, *leases, seconds=seconds, urgent=urgent)
    return row[-1]
