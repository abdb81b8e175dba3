"""Finds the packages that add a platform."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points


@cache
def platform_entries() -> EntryPoints:
    """Once, since it reads the metadata of every installed package."""
    return entry_points(group="steerbot.platforms")
