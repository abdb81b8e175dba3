"""Keeps the secrets that this process knows out of what it stores, posts and logs."""

import json
import logging
import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote, unquote_plus

MASK = "[secret]"
_SHORTEST = 8  # anything shorter turns up in ordinary text
_SHORTEST_TOKEN_AS_USER = 20  # in a URL, a longer "user name" is taken for a token
_SHORTEST_KEY_LINE = 40
_SECRET_NAME = re.compile(r"(TOKEN|KEY|SECRET|PASS(WORD|WD|PHRASE)|(\b|_)PASS|CREDENTIAL|AUTHORIZATION)S?(?![A-Z])")
_LOGIN = re.compile(r"://([^\s/:@]*)(?::([^\s/]*))?@")
_PASSWORD_IN_QUERY = re.compile(r"[?&](?:ssl)?password=([^\s&#]+)")
_ORDINARY = {"disabled", "required", "optional", "password", "postgres", "changeme"}


def names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.upper()))


def _is_count(name: str, value: str) -> bool:
    return name.upper().endswith("_TOKENS") and value.replace("_", "").isdecimal()


def _is_path(value: str) -> bool:
    if not value.startswith(("/", "~/", "./", "../")):
        return False
    # A base64 key can begin with a slash too, but it has capitals and no dots.
    if value.islower() or "." in value:
        return True
    return os.path.exists(value)  # noqa: PTH110 (`Path.exists` raises for a name that is too long)


def _could_be_secret(value: str) -> bool:
    return len(value) >= _SHORTEST and not _is_path(value) and value.lower() not in _ORDINARY


def spellings(value: str) -> list[str]:
    in_json = json.dumps(value)[1:-1]
    in_repr = repr(value)[1:-1]
    in_url = quote(value, safe="", errors="replace")
    from_windows = "\r\n".join(value.splitlines())
    return [value, in_json, in_repr, in_url, from_windows]


class Masker:
    """Replaces each known secret, as it is or as JSON, `repr` or a URL would spell it."""

    def __init__(self, env: Mapping[str, str], extra: Iterable[str] = ()) -> None:
        self._masks: dict[str, str] = {}
        self.learn(env, extra)

    def learn(self, env: Mapping[str, str], extra: Iterable[str]) -> None:
        """It forgets none. Another thread may be masking meanwhile, so nothing is changed in place."""
        extra = list(extra)
        secrets = extra + [value for name, value in env.items() if names_a_secret(name) and not _is_count(name, value)]
        masks = dict(self._masks)
        values = " ".join([*env.values(), *extra])
        for password in _PASSWORD_IN_QUERY.findall(values):
            secrets += [password, unquote_plus(password)]
        for user, password in _LOGIN.findall(values):
            if password:
                # Between its user and the @, even a short password cannot be mistaken for ordinary text.
                masks[f"{user}:{password}@"] = f"{user}:{MASK}@"
                secrets += [password, unquote(password)]
            if len(user) >= _SHORTEST_TOKEN_AS_USER:
                secrets.append(user)
        # A key of several lines is often printed indented or numbered.
        key_lines = [line for secret in secrets for line in secret.splitlines() if len(line) >= _SHORTEST_KEY_LINE]
        for secret in map(str.strip, secrets + key_lines):
            if _could_be_secret(secret):
                masks |= dict.fromkeys(spellings(secret), MASK)
        self._masks = masks
        self._longest_first = sorted(self._masks, key=len, reverse=True)
        self._in_order = sorted(self._masks)
        self._first_chars = {secret[0] for secret in self._masks}

    def __call__(self, text: str) -> str:
        for secret in self._longest_first:
            text = text.replace(secret, self._masks[secret])
        return text

    @property
    def spellings(self) -> list[str]:
        """All the texts that it replaces."""
        return self._longest_first

    def split(self, text: str) -> tuple[str, str]:
        """For a text that is still growing: what can be shown now, masked, and an end that may begin a secret."""
        longest = len(self._longest_first[0]) if self._masks else 0
        starts = range(max(0, len(text) - longest), len(text))
        cut = next((start for start in starts if self._begins_a_secret(text, start)), len(text))
        if cut < len(text) and self(text) != self(text[:cut]) + self(text[cut:]):
            return "", text  # the cut would go through a whole secret
        return self(text[:cut]), text[cut:]

    def _begins_a_secret(self, text: str, start: int) -> bool:
        if text[start] not in self._first_chars:
            return False
        following = bisect_right(self._in_order, text[start:])
        return following < len(self._in_order) and self._in_order[following].startswith(text[start:])


class MaskingFormatter(logging.Formatter):
    """Masks all that another formatter writes, tracebacks included."""

    def __init__(self, masker: Masker, inner: logging.Formatter | None = None) -> None:
        super().__init__()
        self._masker = masker
        self._inner = inner or logging.Formatter()

    def format(self, record: logging.LogRecord) -> str:
        return self._masker(self._inner.format(record))
