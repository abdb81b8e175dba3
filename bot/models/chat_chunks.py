"""Mends chunks of the Chat Completions format that LiteLLM would otherwise drop without a sign."""

from typing import Any, Self


class MendedChunks:
    """Stands between the provider's stream and LiteLLM's wrapper of it."""

    def __init__(self, chunks: Any) -> None:
        self._chunks = chunks
        self._iterator = aiter(chunks)
        self.refusal = ""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        chunk = await anext(self._iterator)
        for choice in getattr(chunk, "choices", None) or ():
            if delta := choice.delta:
                self.refusal += getattr(delta, "refusal", None) or ""
                if isinstance(delta.content, list):
                    delta.content = "".join(part.get("text") or "" for part in delta.content)
        return chunk

    async def aclose(self) -> None:
        await (self._chunks.aclose() if hasattr(self._chunks, "aclose") else self._chunks.close())
