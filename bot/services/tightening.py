"""A working run keeps the services that it began with, under the stricter of their rules then and now."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from bot.services.service import Service

# A channel's services as the settings now have them, or None if those have not changed.
Latest: TypeAlias = Callable[[], Sequence[Service] | None]


def unchanged() -> None:
    return None


def tightened(services: Sequence[Service], latest: Sequence[Service] | None) -> Sequence[Service]:
    if latest is None:
        return services
    by_name = {service.name: service for service in latest}
    return [service if service.is_model else _stricter(service, by_name.get(service.name)) for service in services]


def _stricter(then: Service, now: Service | None) -> Service:
    if now is None or now.addresses != then.addresses:
        return replace(then, forbid=("* *",))
    return replace(
        then,
        forbid=(*then.forbid, *now.forbid),
        gate=(*then.gate, *now.gate),
        allow=_in_both(then.allow, now.allow),
        reads=_in_both(then.reads, now.reads),
        repositories=_in_both(then.repositories, now.repositories),
    )


def _in_both(one: Sequence[str], other: Sequence[str]) -> tuple[str, ...]:
    return tuple(item for item in one if item in other)
