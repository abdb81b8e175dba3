"""Git's smart HTTP protocol, as far as a push needs it. No I/O."""

import re
from collections.abc import Iterable

from bot.core.text import brief
from bot.services.messages import Refusal, Reply, Request
from bot.workspace.gateway import Push, RefUpdate

REQUEST_TYPE = "application/x-git-receive-pack-request"
FLUSH = b"0000"
MAX_REFS = 100
_MAX_LINES = 10_000  # a shallow clone sends one for each of its oldest commits
_LONGEST_PACKET = 65_000
_LENGTH = re.compile(rb"[0-9a-fA-F]{4}")
_ID = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_UPDATE = re.compile(rf"({_ID}) ({_ID}) (refs/[^\x00-\x20\x7f]+)")
_SHALLOW = re.compile(rf"shallow {_ID}")
_ADVERTISED = re.compile(rb"[0-9a-f]{4}([0-9a-f]{40}(?:[0-9a-f]{24})?) (refs/heads/[^\s\x00]+)")


def is_push(request: Request) -> bool:
    return request.path_ends_with("git-receive-pack")


def parse_push(body: bytes) -> Push:
    """Raises `Refusal` unless git would read it the same way."""
    lines, offset = _section(body, 0)
    lines = [line for line in lines if not _SHALLOW.fullmatch(line)]
    if not lines:
        raise _unreadable("it names no ref")
    lines[0], _, features = lines[0].partition("\0")
    if lines[0] == "push-cert":
        raise Refusal("A signed push cannot be shown to an approver. Push without --signed.")
    if len(lines) > MAX_REFS:
        raise Refusal(f"A push may change {MAX_REFS} refs. Push them in several parts.")
    updates = tuple(map(_update, lines))
    options: list[str] = []
    if "push-options" in features.split():
        options, offset = _section(body, offset)
    pack = body[offset:]
    if len({len(id) for update in updates for id in (update.old, update.new)}) > 1:
        raise _unreadable("its ids are of two kinds")
    if pack and not pack.startswith(b"PACK"):
        raise _unreadable("something other than a pack follows its refs")
    return Push(updates, pack, tuple(options))


def _update(line: str) -> RefUpdate:
    match = _UPDATE.fullmatch(line)
    if match is None:
        raise _unreadable("a line is no change of a ref")
    return RefUpdate(old=match[1], new=match[2], ref=match[3])


def _section(data: bytes, offset: int) -> tuple[list[str], int]:
    """The lines up to the next flush, and where that ends."""
    lines: list[str] = []
    while (prefix := data[offset : offset + 4]) != FLUSH:
        length = int(prefix, 16) if _LENGTH.fullmatch(prefix) else 0
        if length <= len(prefix) or offset + length > len(data) or len(lines) == _MAX_LINES:
            raise _unreadable("its lines are broken")
        lines.append(data[offset + 4 : offset + length].removesuffix(b"\n").decode(errors="backslashreplace"))
        offset += length
    return lines, offset + len(FLUSH)


def _unreadable(why: str) -> Refusal:
    return Refusal(f"This push cannot be shown to an approver, since {why}. Push with git itself.", 400)


def push_body(update: RefUpdate, pack: bytes) -> bytes:
    hashing = " object-format=sha256" if len(update.new) == 64 else ""
    features = f"report-status side-band-64k{hashing}"  # a hook gives its reasons only on a side band
    return _packet(f"{update.old} {update.new} {update.ref}\0{features}".encode()) + FLUSH + pack


def rejection(request: Request, refusal: Reply) -> Reply:
    """In git's own protocol. Of a 403 it would show no reason, and then say "Everything up-to-date"."""
    try:
        lines, _ = _section(request.body, 0)
    except Refusal:
        return refusal
    refs = [match[3] for line in lines if (match := _UPDATE.match(line))]
    report = [b"unpack ok\n", *(f"ng {ref} steerbot: {brief(refusal.refusal, 600)}\n".encode() for ref in refs)]
    if not refs or max(map(len, report)) > _LONGEST_PACKET:
        return refusal
    packets = [*map(_packet, report), FLUSH]
    if any("side-band" in line.partition("\0")[2] for line in lines):
        packets = [*(_packet(b"\1" + packet) for packet in packets), FLUSH]
    return Reply(200, (("content-type", "application/x-git-receive-pack-result"),), b"".join(packets))


def _packet(data: bytes) -> bytes:
    return b"%04x%s" % (len(data) + 4, data)


def branches_in(advertisement: bytes) -> dict[str, str]:
    """The id of each, by its full name."""
    return {name.decode(errors="replace"): id.decode() for id, name in _ADVERTISED.findall(advertisement)}


def report_of(reply: bytes, refs: Iterable[str]) -> tuple[bool, str]:
    """Whether every ref was taken, and what the server said. A push that fails gets the status 200 too."""
    bands = _bands(reply)
    try:
        lines, _ = _section(bands.get(1, reply), 0)
    except Refusal:
        return False, reply.decode(errors="replace")
    worked = "unpack ok" in lines and all(f"ok {ref}" in lines for ref in refs)
    remarks = (bands.get(2, b"") + bands.get(3, b"")).decode(errors="replace")
    return worked, "\n".join([*lines, remarks]).strip()


def _bands(reply: bytes) -> dict[int, bytes]:
    """A server that was asked to sends its report as band 1, and its remarks as 2 and 3."""
    pieces: dict[int, list[bytes]] = {}
    offset = 0
    while _LENGTH.fullmatch(prefix := reply[offset : offset + 4]) and (length := int(prefix, 16)) > len(prefix):
        packet = reply[offset + 4 : offset + length]
        if packet:
            pieces.setdefault(packet[0], []).append(packet[1:])
        offset += length
    return {band: b"".join(parts) for band, parts in pieces.items()}
