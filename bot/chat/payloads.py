"""Finds the words in a platform's structured content, also where it is of a kind that nobody has taught us."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from bot.core.inputs import Attachment

MAX_DEPTH = 40
MAX_NODES = 50_000
# Fields that hold what a reader sees, on any platform.
_WORD_FIELDS = frozenset(
    {"pretext", "title", "subtitle", "heading", "label", "name", "text", "content", "body", "description", "value"}
    | {"details", "output", "caption", "alt_text", "placeholder", "footer", "url", "title_link", "title_url"}
)

# Reads one kind of node, where the general walk would lose its shape.
Handler: TypeAlias = Callable[["Walk", dict[str, Any]], str]


class Walk:
    """One message's. Besides the words, it gathers files and the names of whatever has none."""

    def __init__(self, handlers: Mapping[Any, Handler], skipped: frozenset[str] = frozenset()) -> None:
        """`handlers` go by a node's `type`. `skipped` are fields that no reader sees."""
        self.files: list[Attachment] = []
        self.unreadable: list[str] = []
        self._handlers = handlers
        self._skipped = skipped
        self._depth = 0
        self._nodes = 0

    @contextmanager
    def apart(self) -> Iterator[tuple[list[Attachment], list[str]]]:
        """The files and unreadable parts within the block are someone else's, and go to the lists that it yields."""
        own = self.files, self.unreadable
        self.files, self.unreadable = [], []
        try:
            yield self.files, self.unreadable
        finally:
            self.files, self.unreadable = own

    def block(self, node: Any) -> str:
        """As `words`, and one of an unknown kind that has none is named."""
        named_before = len(self.unreadable) + len(self.files)
        words = self.words(node)
        kind = _kind_of(node)
        is_accounted_for = words or len(self.unreadable) + len(self.files) > named_before
        if not is_accounted_for and kind not in self._handlers:
            self.unreadable.append(f"a part of the kind “{kind or 'unknown'}”, which has no text")
        return words

    def words(self, node: Any, separator: str = "\n") -> str:
        if not isinstance(node, list | dict):
            return ""
        self._nodes += 1
        if self._depth >= MAX_DEPTH or self._nodes > MAX_NODES:
            if (too_much := "a part that is too large or too deeply nested") not in self.unreadable:
                self.unreadable.append(too_much)
            return ""
        self._depth += 1
        try:
            if isinstance(node, list):
                return separator.join(filter(None, map(self.words, node[:MAX_NODES])))
            handler = self._handlers.get(_kind_of(node), Walk.fields)
            return handler(self, node)
        finally:
            self._depth -= 1

    def fields(self, node: dict[str, Any]) -> str:
        """The general case: whatever looks like words, in the order given."""
        found = []
        for name, value in node.items():
            if name in self._skipped:
                continue
            is_scalar = isinstance(value, str | int | float) and not isinstance(value, bool)
            found.append(str(value) if is_scalar and name in _WORD_FIELDS else self.words(value))
        return "\n".join(dict.fromkeys(filter(None, found)))


def nothing(walk: Walk, node: dict[str, Any]) -> str:
    """For what only decorates."""
    return ""


def _kind_of(node: Any) -> str | int | None:
    kind = node.get("type") if isinstance(node, dict) else None
    return kind if isinstance(kind, str | int) else None
