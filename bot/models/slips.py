"""Markup that a model writes for its server, and that the server failed to take out of the text."""

import re
from collections.abc import Iterable

THINKING_OPENS = "<think>"
THINKING_CLOSES = "</think>"
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
# Some templates write the opening tag themselves. A closing one that stands in a sentence is only being talked about.
_END_OF_THINKING = re.compile(rf"""(?<![ "'“‘(]){THINKING_CLOSES}|{THINKING_CLOSES}(?=\n)""")
_CALL_MARKUP = re.compile(r"[<\[]\W{0,2}(?:\w+:)?(?:tool.?calls?|function_calls|function=|invoke name=)", re.IGNORECASE)
_CALL_AS_JSON = re.compile(r'\s*\[?\s*\{\s*"name"\s*:\s*"[\w-]+"\s*,\s*"(?:arguments|parameters)"\s*:')


def without_musing(text: str) -> str:
    if text.lstrip().startswith(THINKING_OPENS):
        return text.partition(THINKING_CLOSES)[2].lstrip()
    end = _END_OF_THINKING.search(_without_code(text)) if THINKING_CLOSES in text else None
    return text[end.end() :].lstrip() if end else text


def writes_a_call(text: str, tools: Iterable[str]) -> bool:
    """Whether the text is an attempt to call one of these tools. An example in code style is not."""
    prose = _without_code(text)
    attempt = _CALL_MARKUP.search(prose) or _CALL_AS_JSON.match(prose)
    return attempt is not None and any(tool in prose[attempt.start() :] for tool in tools)


def _without_code(text: str) -> str:
    """Of the same length, so that a position in it is one in the text."""
    return _CODE.sub(lambda code: "_" * len(code[0]), text)
