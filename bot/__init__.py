"""The Python API. Each name loads on first use, so that importing any part of the package stays instant."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bot.agent.agent import Agent as Agent
    from bot.agent.outcomes import Approval as Approval
    from bot.agent.outcomes import Question as Question
    from bot.agent.outcomes import RunFailed as RunFailed
    from bot.agent.outcomes import RunStopped as RunStopped
    from bot.agent.steering import AgentSteeringProtocol as AgentSteeringProtocol
    from bot.agent.steering import MessageSteering as MessageSteering
    from bot.agent.steering import MessageSteeringProtocol as MessageSteeringProtocol
    from bot.agent.steering import SteeringMessage as SteeringMessage
    from bot.core import events as events
    from bot.core.drafts import Delta as Delta
    from bot.core.errors import SetupError as SetupError
    from bot.core.errors import SteerbotError as SteerbotError
    from bot.core.priority import SteeringPriority as SteeringPriority
    from bot.tools.functions import irreversible as irreversible
else:
    _EXPORTS = {
        "agent.agent": ("Agent",),
        "agent.steering": ("AgentSteeringProtocol", "MessageSteering", "MessageSteeringProtocol", "SteeringMessage"),
        "agent.outcomes": ("Approval", "Question", "RunFailed", "RunStopped"),
        "core": ("events",),
        "core.drafts": ("Delta",),
        "core.errors": ("SetupError", "SteerbotError"),
        "core.priority": ("SteeringPriority",),
        "tools.functions": ("irreversible",),
    }
    __all__ = [name for names in _EXPORTS.values() for name in names]

    def __getattr__(name):
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(__import__(f"bot.{module}", fromlist=[name]), name)
        raise AttributeError(f"module 'bot' has no attribute {name!r}")
