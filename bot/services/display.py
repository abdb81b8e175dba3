"""A held request as an approver reads it. All that is sent, bar the routine headers, is in the text. No I/O."""

import hashlib
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import parse_qsl, unquote

from bot.services import queries
from bot.services.documents import exact_json
from bot.services.messages import Request
from bot.workspace.gateway import Push, RefReport

_ROUTINE_HEADERS = ("accept", "accept-language", "user-agent", "time-zone")
_LONGEST_ROUTINE_VALUE = 200
_MOST_BINARY_BYTES = 2**20
_BINARY_OPENING_BYTES = 1_000
_MOST_FORMATTED_BYTES = 2**20
_MOST_GROWTH = 6
_INDENT = "  "  # so that no line of a body passes for one of ours


def describe(request: Request, *, spells_out: bool = False) -> str:
    """With `spells_out`, the texts of a flat JSON object are shown as they will be read, with their own lines."""
    lines = [f"{request.method} {request.url}"]
    if "%" in request.target:
        lines.append(f"(decoded: {_one_line(unquote(request.target, errors='backslashreplace'))})")
    lines += _header_lines(request)
    if request.body:
        lines += ["", _indented(_body(request, spells_out))]
    return "\n".join(lines)


def describe_push(request: Request, push: Push, reports: Sequence[RefReport]) -> str:
    lines = [f"git push to {repository_url(request)}"]
    lines += [f"with the option {_one_line(option)}" for option in push.options]
    lines += [report.heading for report in reports]
    lines += [line for line in _header_lines(request) if not line.startswith("content-type: ")]
    for report in reports:
        if report.text:
            lines += ["", *([f"{report.update.ref}:"] if len(reports) > 1 else []), _indented(report.text)]
    return "\n".join(lines)


def repository_url(push: Request) -> str:
    return push.url.removesuffix("/git-receive-pack")


def _header_lines(request: Request) -> list[str]:
    return [
        f"{name}: {value}"
        for name, value in request.headers
        if name not in _ROUTINE_HEADERS or len(value) > _LONGEST_ROUTINE_VALUE
    ]


def _body(request: Request, spells_out: bool) -> str:
    try:
        text = request.body.decode()
    except UnicodeDecodeError:
        return _binary(request.body)
    if len(text) > _MOST_FORMATTED_BYTES:
        return text
    if queries.is_graphql(request) and (documents := queries.documents_in(request)):
        with suppress(ValueError, RecursionError):
            return "\n\n".join(map(_graphql, documents))
    with suppress(ValueError, RecursionError):
        value = exact_json(text)
        if spells_out and isinstance(value, dict) and all(isinstance(each, str) for each in value.values()):
            return "\n".join(f"{_one_line(key)}: {_indented(each).lstrip(' ')}" for key, each in value.items())
        return _formatted(value)
    if request.content_type == "application/x-www-form-urlencoded":
        with suppress(ValueError):
            fields = parse_qsl(text, keep_blank_values=True, strict_parsing=True, errors="strict")
            return "\n".join(f"{_one_line(name)} = {_one_line(value)}" for name, value in fields)
    return text


def _graphql(document: queries.Document) -> str:
    variables = f"variables: {_formatted(document.variables)}\n" if document.variables else ""
    chosen = f"operationName: {_formatted(document.chosen)}\n" if document.chosen is not None else ""
    return f"{document.summary}\n{chosen}{variables}{document.text}"


def _formatted(value: object) -> str:
    """On one line if it is nested so deeply that indenting would multiply its size."""
    compact = json.dumps(value, ensure_ascii=False)
    text = io.StringIO()
    for piece in json.JSONEncoder(indent=2, ensure_ascii=False).iterencode(value):
        text.write(piece)
        if text.tell() > len(compact) * _MOST_GROWTH:
            return compact
    return text.getvalue()


def _binary(body: bytes) -> str:
    what = f"{len(body):,} bytes that are not text, with the SHA-256 {hashlib.sha256(body).hexdigest()}"
    if len(body) <= _MOST_BINARY_BYTES:
        return f"{what}:\n{body.decode(errors='backslashreplace')}"
    return f"{what}. ONLY THEIR BEGINNING IS SHOWN:\n{body[:_BINARY_OPENING_BYTES].decode(errors='backslashreplace')}"


def _indented(text: str) -> str:
    """Any other character that ends a line is spelled out later."""
    return _INDENT + text.replace("\n", f"\n{_INDENT}")


def _one_line(text: str) -> str:
    return text.replace("\n", "\\n")
