"""The terminal as a chat platform: one thread and one trusted person."""

from adapters.terminal.adapter import TerminalAdapter

__all__ = ["TerminalAdapter"]
