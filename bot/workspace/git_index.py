"""Which paths a repository tracks, read from its index, since git is never run on a thread's files. No I/O."""

import struct

_STAT_BYTES = 40
_EXTENDED = 0x4000
_ID_BYTES = (20, 32)  # the index does not say which hash the repository uses


def tracked_paths(index: bytes) -> list[bytes] | None:
    """Sorted. None if the index cannot be understood, or is only a part of the whole."""
    for id_bytes in _ID_BYTES:
        try:
            return _parse(index, id_bytes)
        except (ValueError, IndexError, struct.error):
            continue
    return None


def _parse(index: bytes, id_bytes: int) -> list[bytes]:
    signature, version, count = struct.unpack_from(">4sII", index)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not an index")
    paths = []
    path = b""
    position = 12
    for _ in range(count):
        entry_start = position
        (flags,) = struct.unpack_from(">H", index, position + _STAT_BYTES + id_bytes)
        position += _STAT_BYTES + id_bytes + (4 if flags & _EXTENDED else 2)
        prefix = b""
        if version == 4:  # a path is the one before it, less some bytes, and an ending
            dropped, position = _number(index, position)
            prefix = path[: len(path) - dropped]
        end = index.index(b"\0", position)
        path = prefix + index[position:end]
        if not path or min(len(path), 0xFFF) != flags & 0xFFF:
            raise ValueError("not an entry")
        paths.append(path)
        position = end + 1 if version == 4 else end + 8 - (end - entry_start) % 8
    if b"link" in index[position : position + 32]:
        raise ValueError("a split index")
    return paths


def _number(data: bytes, position: int) -> tuple[int, int]:
    """One of git's numbers of variable length, and the position after it."""
    number = data[position] & 0x7F
    while data[position] & 0x80:
        position += 1
        number = (number + 1) << 7 | data[position] & 0x7F
    return number, position + 1
