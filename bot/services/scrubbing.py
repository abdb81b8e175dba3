"""Removes a credential from a reply that streams past. No I/O."""

import base64
from collections.abc import Iterable

from bot.config.secrets import spellings

_SHORTEST = 8  # anything shorter turns up by chance


class Scrubber:
    """It keeps the reply's length, which a header has announced."""

    def __init__(self, secrets: Iterable[str]) -> None:
        known = {secret for secret in secrets if len(secret) >= _SHORTEST}
        spelled = {spelling for secret in known for spelling in (*spellings(secret), secret.replace("/", "\\/"))}
        encoded = {spelling.encode() for spelling in spelled} | {
            each for secret in known for each in _in_base64(secret)
        }
        self._secrets = sorted(encoded, key=len, reverse=True)
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, b"*" * len(secret))
        return data

    def feed(self, chunk: bytes) -> bytes:
        """Holds back only an end that may begin a secret, so that a stream's events are not delayed."""
        data = self.whole(self._held + chunk)
        cut = min((_start_of_unfinished(secret, data) for secret in self._secrets), default=len(data))
        self._held = data[cut:]
        return data[:cut]

    def finish(self) -> bytes:
        return self._held


def _start_of_unfinished(secret: bytes, data: bytes) -> int:
    start = data.find(secret[:1], max(0, len(data) - len(secret) + 1))
    while start >= 0 and not secret.startswith(data[start:]):
        start = data.find(secret[:1], start + 1)
    return start if start >= 0 else len(data)


def _in_base64(secret: str) -> Iterable[bytes]:
    """The characters that it alone decides, at each of its three positions in a longer text."""
    data = secret.encode()
    for skipped in range(3):
        whole_groups = data[skipped:][: (len(data) - skipped) // 3 * 3]
        yield base64.b64encode(whole_groups)
