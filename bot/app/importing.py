"""Keeps the garbage collector from searching what imports make, nearly all of which lasts as long as the process."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """If the block imports anything, later collections skip all that exists at its end."""
    was_collecting = gc.isenabled()
    modules_before = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules_before:
            gc.freeze()
        if was_collecting:
            gc.enable()
