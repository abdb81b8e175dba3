"""Protected paths in a pod. Its mounts are fixed when it is made, so it may serve only the paths that they fit."""

from collections.abc import Sequence
from contextlib import ExitStack

from bot.workspace import guards, protecting
from bot.workspace.base import INSIDE
from bot.workspace.kubernetes.contract import GUARDED_MARK, THREAD, Guard
from bot.workspace.sandbox import Mount


class Guarding:
    def __init__(self, mounted: Sequence[Guard]) -> None:
        self.paths: tuple[str, ...] | None = ()  # those that the mounts are known to fit
        self._mounted = sorted(mounted)
        self._placeholders = ExitStack()  # for the life of the pod, since removing one undoes its mount

    def fit(self, paths: tuple[str, ...]) -> list[Guard]:
        """The mounts that these paths need. If the pod has just those, its other containers may start. It blocks."""
        root = Mount(THREAD.files, writable=True, target=INSIDE)
        covered = protecting.to_cover(THREAD.files, paths)
        with ExitStack() as stack:
            mounts = stack.enter_context(guards.guarded([root], protected=covered, hidden=[], blanks=THREAD.blanks))
            needed = sorted((str(it.source.relative_to(THREAD.files)), it.writable) for it in mounts if it != root)
            self.paths = paths if needed == self._mounted else None
            if needed == self._mounted:
                self._placeholders.push(stack.pop_all())
                GUARDED_MARK.touch()
        return needed
