"""A mask for a pod, which must leave no part of a secret where it cuts a text, and must not hold the secrets."""

import hashlib
import secrets
from dataclasses import dataclass
from typing import Self

from bot.config.secrets import Masker
from bot.core.masking import Mask

_START_CHARS = 3  # most tokens begin with their kind, so these give little away


@dataclass(frozen=True, slots=True)
class Fingerprint:
    start: str
    length: int
    digest: bytes
    replacement: str


@dataclass(frozen=True, slots=True)
class Fingerprints:
    """It masks as the `Masker` that it was made of does."""

    salt: bytes = b""
    prints: tuple[Fingerprint, ...] = ()

    @classmethod
    def of(cls, mask: Mask) -> Self:
        salt = secrets.token_bytes(16)
        known = spellings_of(mask)
        return cls(salt, tuple(Fingerprint(it[:_START_CHARS], len(it), _digest(it, salt), mask(it)) for it in known))

    def __call__(self, text: str) -> str:
        for each in self.prints:
            at = text.find(each.start)
            while at >= 0 and _digest(text[at : at + each.length], self.salt) != each.digest:
                at = text.find(each.start, at + 1)
            if at >= 0:
                text = text.replace(text[at : at + each.length], each.replacement)
        return text


def spellings_of(mask: Mask) -> list[str]:
    return mask.spellings if isinstance(mask, Masker) else []


def _digest(text: str, salt: bytes) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), salt=salt, digest_size=16).digest()
