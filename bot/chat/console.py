"""The adapter behind `steerbot chat`, `run` and `loop`: one person, one thread, and output that outlasts input."""

from abc import abstractmethod
from importlib.metadata import entry_points

from bot.chat.adapter import Adapter
from bot.core.inputs import Person, ThreadRef


class Console(Adapter):
    trusted = True
    interactive: bool
    stays = True  # whether the process outlasts a run, so that an ending's buttons can still be pressed
    thread: ThreadRef
    person: Person

    @abstractmethod
    async def type(self, line: str) -> None:
        """Take a line as if it were typed. Returns once the engine has it."""

    @abstractmethod
    def show(self, text: str) -> None:
        """Print something that is not part of the thread."""


def new_console(name: str) -> Console:
    console: Console = entry_points(group="steerbot.consoles")["terminal"].load()(name)
    return console
