"""PostgreSQL's text cannot hold a NUL or half a surrogate pair. Python's can, so those cross the wire escaped."""

import re
from typing import Any

_ESCAPE = "\ufdd0"  # Unicode keeps it for such use inside a program
_UNFIT = re.compile(f"[\0\ud800-\udfff{_ESCAPE}]")
_ESCAPED = re.compile(f"{_ESCAPE}([0-9a-f]{{4}})")


def escaped(value: Any) -> Any:
    """A parameter, with every text in it."""
    if isinstance(value, str):
        is_plain = value.isascii() and "\0" not in value
        return value if is_plain else _UNFIT.sub(lambda unfit: f"{_ESCAPE}{ord(unfit[0]):04x}", value)
    if isinstance(value, list):
        return [escaped(item) for item in value]
    if isinstance(value, tuple):
        return tuple([escaped(item) for item in value])
    return value


def restored(value: Any) -> Any:
    """A column of a result."""
    if isinstance(value, str) and _ESCAPE in value:
        return _ESCAPED.sub(lambda escape: chr(int(escape[1], 16)), value)
    return value
