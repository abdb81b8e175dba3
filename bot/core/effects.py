"""The gate goes by what a call can do, not by how it is spelled."""

from collections.abc import Mapping
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Literal, TypeAlias

Rule: TypeAlias = Literal["allow", "gate", "forbid"]


class Effect(StrEnum):
    READ = "read"
    REVERSIBLE = "reversible"
    IRREVERSIBLE = "irreversible"


def rule_for(tool: str, rules: Mapping[str, Rule]) -> Rule | None:
    """The operator's rule for a tool: the one with its exact name, or else the strictest pattern that matches."""
    if tool in rules:
        return rules[tool]
    matching = {rule for pattern, rule in rules.items() if fnmatchcase(tool, pattern)}
    strictest_first: tuple[Rule, ...] = ("forbid", "gate", "allow")
    return next((rule for rule in strictest_first if rule in matching), None)


def stricter(one: Rule | None, other: Rule | None) -> Rule | None:
    loosest_first = ("allow", None, "gate", "forbid")
    return max(one, other, key=loosest_first.index)


def is_gated(effect: Effect, rule: Rule | None) -> bool:
    return rule != "allow" and (rule is not None or effect is Effect.IRREVERSIBLE)
