"""The tools that act on the run itself. The engine carries them out; here is what the model is told of them."""

from typing import Annotated

from pydantic import Field

from bot.core.rules.prompts import MAX_OPTIONS
from bot.tools.base import Arguments

Text = Annotated[str, Field(min_length=1)]


class Decide(Arguments):
    """Ask the people in the thread to make a choice that only they can, and wait for the answer. Not for asking
    permission: actions that need approval ask by themselves."""

    question: Text
    options: list[Text] = Field(
        [], max_length=MAX_OPTIONS, description="Shown as buttons. People may also answer freely."
    )


class Release(Arguments):
    """Run calls that were held, exactly as you wrote them, if they are still right. Each id works once."""

    ids: list[str] = Field(min_length=1, max_length=50)


class Delegate(Arguments):
    """Give independent parts of the job to workers who run side by side in this workspace, and get their reports.
    Each has your tools and hears people's guidance, but sees none of your conversation."""

    tasks: list[Text] = Field(min_length=1, max_length=8, description="One complete, self-contained task a worker.")


ARGUMENTS: dict[str, type[Arguments]] = {"decide": Decide, "release": Release, "delegate": Delegate}
