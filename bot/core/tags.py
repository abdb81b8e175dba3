"""Promise tags. One counts only where it ends the model's own message, so a quoted or fenced tag does not."""

import re
from dataclasses import dataclass

_LAST_TAG = re.compile(r"<promise>\s*([\w.-]+)\s*(?::(.*))?</promise>", re.DOTALL)
_OPTIONS = re.compile(r"\(([^()]+)\)[\s?.]*$")
_BETWEEN_OPTIONS = re.compile(r"\s(?:vs\.?|versus|\|)\s", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Tag:
    name: str
    payload: str
    before: str  # the message without the tag

    @property
    def reason(self) -> str:
        """Of a BLOCKED tag."""
        return self.payload or "the agent gave no reason."


def closing_tag(text: str) -> Tag | None:
    text = text.rstrip().rstrip(".*")
    start = text.rfind("<promise>")
    match = _LAST_TAG.fullmatch(text, max(start, 0))
    before = text[:start]
    is_quoted = before.rpartition("\n")[2].lstrip().startswith(">")
    if not match or is_quoted or _inside_fence(before):
        return None
    return Tag(match[1].upper(), (match[2] or "").strip(), before.removesuffix("**").strip())


def lone_tags_last(text: str) -> str:
    """Moves to the end each tag that has a line to itself, outside code."""
    words = []
    tags = []
    fenced = False
    for line in _with_closing_tags_bare(text.rstrip().splitlines()):
        fenced ^= _inside_fence(line)
        if not fenced and _LAST_TAG.fullmatch(line.rstrip()):
            tags.append(line)
        else:
            words.append(line)
    return "\n".join(words + tags)


def _with_closing_tags_bare(lines: list[str]) -> list[str]:
    """Ralph's prompt shows its tags as code, so models end on a block or a line of code that holds nothing else."""
    fences = [index for index, line in enumerate(lines) if _inside_fence(line)]
    if not lines or len(fences) % 2:
        return lines
    ends_on_a_block = fences and fences[-1] == len(lines) - 1
    if ends_on_a_block:
        start = fences[-2]
        held = [line.strip() for line in lines[start + 1 : -1] if line.strip()]
    else:
        start = len(lines) - 1
        held = [lines[-1].removeprefix("`").removesuffix("`")]
    holds_only_tags = held and all(_LAST_TAG.fullmatch(line) for line in held)
    return lines[:start] + held if holds_only_tags else lines


def _inside_fence(text: str) -> bool:
    return sum(line.lstrip().startswith(("```", "~~~")) for line in text.splitlines()) % 2 == 1


def question_and_options(payload: str) -> tuple[str, list[str]]:
    """Reads "Which? (A vs B)" and "Which? | A | B"."""
    if match := _OPTIONS.search(payload):
        options = [option.strip() for option in _BETWEEN_OPTIONS.split(match[1])]
        if len(options) > 1:
            return payload[: match.start()].strip() or payload, options
    question, *options = (part.strip() for part in payload.split("|"))
    may_be_a_pipeline = "`" in payload
    if len(options) > 1 and all(options) and not may_be_a_pipeline:
        return question, options
    return payload, []
