"""Reading a request's JSON so that nothing in it is lost. No I/O."""

import json
from decimal import Decimal
from typing import Any


def exact_json(data: bytes | str) -> Any:
    """Raises `ValueError` too where a server might read something else: a key given twice, or too long a number."""
    try:
        text = data.decode() if isinstance(data, bytes) else data
        return json.loads(text, object_pairs_hook=_object, parse_float=_number)
    except RecursionError:
        raise ValueError("It is nested too deeply.") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len({key.casefold() for key, _ in pairs}) < len(pairs):  # Go's servers ignore a key's case
        raise ValueError("A key is given twice.")
    return dict(pairs)


def _number(text: str) -> float:
    try:
        is_exact = Decimal(repr(float(text))) == Decimal(text)
    except ArithmeticError:
        is_exact = False
    if not is_exact:
        raise ValueError("A number would be rounded.")
    return float(text)
