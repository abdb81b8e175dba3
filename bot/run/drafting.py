"""Passes a reply on to those who watch while it is written, with secrets masked across the borders of its chunks."""

from collections.abc import Callable

from bot.config.secrets import Masker
from bot.core.drafts import Delta, DeltaKind, Draft
from bot.core.text import quoted

_REMEMBERED_CHARS = 2_000


class Drafting:
    def __init__(self, masker: Masker, show: Callable[[Delta], None]) -> None:
        self._masker = masker
        self._show = show
        self._held: dict[DeltaKind, str] = {}  # ends that may be the beginning of a secret
        self._shown = Draft()
        self._is_open = False

    def hear(self, delta: Delta) -> None:
        if delta.kind == "end":
            self._held.clear()  # it may have been cut inside a secret
            self._end()
            return
        text = delta.text if delta.text.isascii() else delta.text.encode(errors="replace").decode()
        if delta.kind == "tool":
            self._pass_on("tool", self._masker(text))
        else:
            safe, self._held[delta.kind] = self._masker.split(self._held.get(delta.kind, "") + text)
            self._pass_on(delta.kind, safe)

    def finish(self) -> None:
        """The reply is whole, so what was held back begins no secret."""
        for kind, text in self._held.items():
            self._pass_on(kind, self._masker(text))
        self._held.clear()
        self._end()

    def _pass_on(self, kind: DeltaKind, text: str) -> None:
        if text:
            delta = Delta(kind, text)
            self._is_open = True
            self._shown = self._shown.after(delta, keep=_REMEMBERED_CHARS)
            self._show(delta)

    def _end(self) -> None:
        if self._is_open:
            self._is_open = False
            self._show(Delta("end"))

    def begin_again(self) -> None:
        self._shown = Draft()

    def what_was_seen(self) -> str:
        """For the model, whose reply a steer has cut. Empty if nothing of it had shown."""
        shown = self._shown
        if not (shown.words or shown.tool):
            return ""
        lines = ["[A message cut your last reply short. It was discarded, and none of its calls ran.]"]
        if shown.words:
            what = "it" if shown.text.strip() else "your reasoning"
            lines.append(f"[People could see this much of {what}:]\n{quoted(shown.words)}")
        if shown.tool:
            lines.append(f"[They could see that you were writing a call of {shown.tool}.]")
        return "\n".join(lines)
