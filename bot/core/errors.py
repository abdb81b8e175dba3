"""Failures that are shown to people. Each message names the cause and the remedy, and holds no secret."""


class SteerbotError(Exception):
    """Shown as its message alone, never as a traceback."""


class SetupError(SteerbotError):
    """A token, setting or file is wrong, so trying again cannot help."""


class MissingExtra(SetupError):
    def __init__(self, needed_by: str, extra: str) -> None:
        super().__init__(f"{needed_by} needs the {extra} extra. Run `pip install '.[{extra}]'` in the checkout.")


class StoreError(SteerbotError):
    """A write did not reach the database, so whatever caused it must not be acknowledged."""


class PositionConflict(StoreError):
    """Someone else has appended to the thread, so what was decided must be decided again."""


class DatabaseAway(StoreError):
    """Its server cannot be reached, or does not answer."""


class OutcomeUnknown(DatabaseAway):
    """The connection broke during a write, so the database may have it, or may yet get it."""


class Replaced(StoreError):
    """Another process has this platform now, or may have, so this one must do nothing more for it."""


class RecordRefused(SteerbotError):
    """The fault is in the record, not the disk, so writing it again cannot help."""
