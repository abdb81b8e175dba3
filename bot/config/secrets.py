"""Keeps the secrets that this process knows out of what it posts and logs."""

import json
import logging
import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote

MASK = "[secret]"
_SHORTEST = 8  # anything shorter turns up in ordinary text
_SECRET_NAME = re.compile(r"(TOKEN|KEY|SECRET|PASS(WORD|WD|PHRASE)|(\b|_)PASS|CREDENTIAL|AUTHORIZATION)S?(?![A-Z])")
_LOGIN = re.compile(r"://([^\s/:@]*)(?::([^\s/]*))?@")
_ORDINARY = {"disabled", "required", "optional", "password", "postgres", "changeme"}


def names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.upper()))


def _could_be_secret(value: str) -> bool:
    # A base64 key can begin with a slash too, but it has capitals and no dots.
    is_path = value.startswith(("/", "~/", "./", "../")) and (value.islower() or "." in value or os.path.exists(value))  # noqa: PTH110 (never raises)
    return len(value) >= _SHORTEST and not is_path and value.lower() not in _ORDINARY


class Masker:
    """Replaces each known secret, as it is or as JSON, `repr` or a URL would spell it."""

    def __init__(self, env: Mapping[str, str], extra: Iterable[str] = ()) -> None:
        extra = list(extra)
        values = [*extra, *(value for name, value in env.items() if names_a_secret(name))]
        self._masks: dict[str, str] = {}
        for user, password in _LOGIN.findall(" ".join([*env.values(), *extra])):
            if password:
                self._masks[f"{user}:{password}@"] = f"{user}:{MASK}@"  # here, even a short one is unmistakable
                values += [password, unquote(password)]
            if len(user) >= 20:  # a token in the place of a user's name
                values.append(user)
        # A key of several lines is often printed indented or numbered.
        values += [line for value in values for line in value.splitlines() if len(line) >= 40]
        for value in filter(_could_be_secret, map(str.strip, values)):
            for spelling in (value, json.dumps(value)[1:-1], repr(value)[1:-1], quote(value, "", errors="replace")):
                self._masks[spelling] = MASK
        self._longest_first = sorted(self._masks, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._longest_first:
            text = text.replace(secret, self._masks[secret])
        return text


class MaskingFormatter(logging.Formatter):
    """Masks all that another formatter writes, tracebacks included."""

    def __init__(self, masker: Masker, inner: logging.Formatter | None = None) -> None:
        super().__init__()
        self._masker = masker
        self._inner = inner or logging.Formatter()

    def format(self, record: logging.LogRecord) -> str:
        return self._masker(self._inner.format(record))
