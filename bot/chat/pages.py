"""Fits what the bot says to a platform. The same post always gives the same pages, and no text is dropped."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby

from bot.chat.adapter import Limits
from bot.chat.markdown import Part, may_have_table, parts
from bot.core.posts import Block, Post

_BOUNDARIES = ("\n\n", "\n", ". ", " ")  # best first
_HOST = re.compile(r"(://(?:[^\s/@]*@)?)?(?<![\w.-])([\w.-]+)(?=((?::\d+)?[/?#]\S)?)")
_PLAINLY_A_HOST = re.compile(r"^www\.|\.(com|net|org|io|co|ai|app|dev|xyz|info|me|gg|edu|gov)\.*$", re.IGNORECASE)


def paginate(post: Post, limits: Limits, size: Callable[[Block], int]) -> list[Post]:
    """The messages that carry `post`: none if it has nothing to show. Mentions go first and buttons last."""
    blocks = [block for block in post.blocks if not _is_blank(block)]
    if not _fit_one_page(blocks, limits, size):
        pages = [_join(page, size) for page in _fill(blocks, limits, size)]
    elif blocks or post.file or post.buttons or post.mentions:
        pages = [tuple(blocks)]
    else:
        pages = []
    return [
        replace(
            post,
            blocks=page,
            mentions=post.mentions if number == 1 else (),
            buttons=post.buttons if number == len(pages) else (),
        )
        for number, page in enumerate(pages, 1)
    ]


def defang(text: str) -> str:
    """Write URLs as `https[:]//example[.]com`, which nothing links or fetches. File names stay as they are."""

    def bracket(match: re.Match[str]) -> str:
        scheme, name, path = match.groups()
        is_host = scheme or (path and re.search(r"\w\.[^\W\d]{2,}$", name)) or _PLAINLY_A_HOST.search(name)
        return re.sub(r"\.(?=\w)", "[.]", match[0]) if is_host else match[0]

    return _HOST.sub(bracket, text).replace("://", "[:]//")


def _fit_one_page(blocks: list[Block], limits: Limits, size: Callable[[Block], int]) -> bool:
    """As they are: a table that the platform cannot show must be rewritten."""
    if sum(len(block.text) for block in blocks) > limits.max_size:  # spares measuring what is far too long
        return False
    if sum(map(size, blocks)) > limits.max_size:
        return False
    return limits.tables or not any(block.style == "markdown" and may_have_table(block.text) for block in blocks)


def _is_blank(block: Block) -> bool:
    return not (block.text if block.style == "verbatim" else block.text.strip())


def _fill(blocks: list[Block], limits: Limits, size: Callable[[Block], int]) -> Iterator[list[tuple[int, Block]]]:
    """Pages of pieces, each with the index of the block that it came from."""
    page: list[tuple[int, Block]] = []
    room = limits.max_size
    for index, block in enumerate(blocks):
        for part in _parts_of(block, limits, size):
            start = 0
            while True:
                piece, end = _cut(block, part, start, room, size)
                whole = end == len(part.body) and size(piece) <= room
                is_better_on_a_new_page = not whole and (
                    end == start or room < limits.max_size // 2 or _fits(block, part, limits, size)
                )
                if page and is_better_on_a_new_page:
                    if any(not _is_blank(piece) for _, piece in page):
                        yield page
                    page = []
                    room = limits.max_size
                    continue
                if end == start and not whole:
                    raise ValueError(f"A message of size {limits.max_size} has no room for text.")
                if piece.text:
                    page.append((index, piece))
                    room = room - size(piece) if whole else -1
                if whole:
                    break
                start = end
    if any(not _is_blank(piece) for _, piece in page):
        yield page


def _parts_of(block: Block, limits: Limits, size: Callable[[Block], int]) -> Iterator[Part]:
    for part in parts(block.text, limits.tables) if block.style == "markdown" else [Part(block.text)]:
        frame = replace(block, text=part.head + part.tail)
        is_too_large_to_repeat = part.head and size(frame) > limits.max_size // 2
        yield Part(part.head + part.body + part.tail) if is_too_large_to_repeat else part


def _fits(block: Block, part: Part, limits: Limits, size: Callable[[Block], int]) -> bool:
    """Whether the part would stay in one piece on a page of its own."""
    return len(part.body) <= limits.max_size and size(_piece(block, part, 0, len(part.body))) <= limits.max_size


def _piece(block: Block, part: Part, start: int, end: int) -> Block:
    body = part.body[start:end]
    if part.head and body and not body.endswith("\n"):
        body += "\n"
    return Block(block.style, part.head + body + part.tail)


def _cut(block: Block, part: Part, start: int, room: int, size: Callable[[Block], int]) -> tuple[Block, int]:
    """The longest piece from `start` that fits `room` and ends at a good place, and where it ends."""

    def fits(end: int) -> bool:
        return size(_piece(block, part, start, end)) <= room

    end = start
    too_far = min(len(part.body), start + max(room, 0))
    if fits(too_far):
        end = too_far
    while too_far - end > 1:
        middle = (end + too_far) // 2
        if fits(middle):
            end = middle
        else:
            too_far = middle
    if end < len(part.body):
        for boundary in _BOUNDARIES:
            # Code and table rows stay whole wherever they can; prose gives up at most half a page for a boundary.
            earliest = start if part.head and boundary == "\n" else (start + end) // 2
            at = part.body.rfind(boundary, earliest, end)
            if at >= 0 and fits(at + len(boundary)):
                end = at + len(boundary)
                break
    return _piece(block, part, start, end), end


def _join(page: list[tuple[int, Block]], size: Callable[[Block], int]) -> tuple[Block, ...]:
    """Put the pieces of each block together again, unless that would take more room."""
    blocks: list[Block] = []
    for _, group in groupby(page, key=lambda entry: entry[0]):
        pieces = [piece for _, piece in group]
        joined = Block(pieces[0].style, "".join(piece.text for piece in pieces))
        blocks += [joined] if size(joined) <= sum(map(size, pieces)) else pieces
    return tuple(block for block in blocks if not _is_blank(block))
