"""How hard a steer interrupts."""

from enum import IntEnum


class SteeringPriority(IntEnum):
    """Any integer acts as the level at or below it."""

    LOW = 1  # waits for the next model call
    NORMAL = 5  # cuts the model call and holds unstarted tool calls
    HIGH = 10
    URGENT = 20
    INTERRUPT = 30  # also kills the running tool
