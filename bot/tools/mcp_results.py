"""What a model is given of an MCP tool's result: its text, its pictures, and the documents in it as text."""

import base64
import json
from typing import TYPE_CHECKING

from bot.core.masking import Mask
from bot.tools.base import Result, ToolError
from bot.tools.contents import result_of

if TYPE_CHECKING:
    from mcp import types

MAX_CONVERTED = 8  # pictures and files of one result


async def result_from(answer: "types.CallToolResult", mask: Mask) -> Result:
    parts = []
    room = MAX_CONVERTED
    for block in answer.content:
        content = getattr(block, "resource", block)  # an embedded resource holds its contents one level down
        name = str(getattr(content, "uri", block.type))
        encoded = getattr(content, "blob", None) or getattr(content, "data", None)
        if hasattr(content, "text"):
            parts.append(Result(str(content.text)))
        elif encoded and room:
            room -= 1
            parts.append(await _converted(encoded, name, getattr(content, "mime_type", None) or "", mask))
        else:
            parts.append(Result(f"[{name}: not shown]"))
    text = "\n".join(part.text for part in parts)
    if not text and answer.structured_content is not None:
        text = json.dumps(answer.structured_content, ensure_ascii=False)
    return Result(text, failed=answer.is_error, images=tuple(image for part in parts for image in part.images))


async def _converted(encoded: str, name: str, media_type: str, mask: Mask) -> Result:
    """The call has run, so a part that cannot be read must not make it look failed."""
    try:
        return await result_of(
            base64.b64decode(encoded), name=name, content_type=media_type.partition(";")[0], mask=mask
        )
    except (ToolError, ValueError) as error:
        return Result(f"[{name}: not shown. {error}]")
