"""What answers at `/hooks/NAME`."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, repr=False)
class Hook:
    secret: str
    # Given the headers and the body, it says what became of them. A `SteerbotError` asks the sender to try again.
    take: Callable[[Mapping[str, str], bytes], Awaitable[str]]
