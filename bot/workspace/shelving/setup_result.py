"""Writes what set-up made in a pod into the bot's build folder, believing none of it. All calls block."""

import stat

from bot.core.shelf import MAX_ITEM_BYTES
from bot.workspace.areas import Areas
from bot.workspace.base import WorkspaceError
from bot.workspace.layout import ProjectLayout
from bot.workspace.scan import MAX_ENTRIES
from bot.workspace.shelving.listing import MAX_LISTING_BYTES, Entry, Listing, parent_of, within
from bot.workspace.shelving.origin import Origin
from bot.workspace.shelving.parts import Damaged, Manifest, Transfer
from bot.workspace.shelving.replica import Replica
from bot.workspace.shelving.writing import disk_size
from bot.workspace.trees import load_or_empty

_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)
_AS_OWNER = stat.S_ISUID | stat.S_ISGID


def write_setup_result(project: ProjectLayout, limit: int, manifest: Manifest, transfer: Transfer) -> None:
    """Its build folder holds a copy of the checkout, as the pod did before set-up. `limit` is in bytes."""
    build = project.build
    origin = Origin(load_or_empty(project.checkout_list).tree, project.pack)
    replica = Replica(build.base, origin)
    tops = {folder.root.name for folder in Areas.of(build).by_prefix().values()}
    if (len(manifest.base) + len(manifest.delta)) * MAX_ITEM_BYTES > MAX_LISTING_BYTES:
        raise Damaged("their listing is too long")
    try:
        made = within(replica.load(manifest, transfer), tops)
        if len(made) > MAX_ENTRIES or sum(map(disk_size, made.values())) > limit:
            raise WorkspaceError(
                f"The set-up command made over {limit >> 20:,} MB (STEERBOT_SANDBOX_DISK_MB) or {MAX_ENTRIES:,} files. "
                "Have it remove what threads do not need."
            )
        if not all(_is_sound(path, made, origin, tops) for path in made):
            raise Damaged("they list a path that cannot be")
        replica.writer(transfer).write({path: _harmless(entry) for path, entry in made.items()}, origin.listing)
    except (TypeError, ValueError, AttributeError, OverflowError):
        raise Damaged("their listing cannot be read") from None


def _is_sound(path: str, listing: Listing, origin: Origin, tops: set[str]) -> bool:
    entry = listing[path]
    parent = parent_of(path)
    is_in_folder = parent in tops or (parent in listing and listing[parent].is_folder)
    has_plain_name = path.rpartition("/")[2] not in ("", ".", "..")
    source = origin.listing.get(path)
    has_content = entry.chunks is not None or (source is not None and source.chunks is None)
    is_measured = all(length > 0 for _, length, _ in entry.chunks or ())  # or else more is written than was counted
    return is_in_folder and has_plain_name and has_content and is_measured and stat.S_IFMT(entry.mode) in _KINDS


def _harmless(entry: Entry) -> Entry:
    return entry._replace(mode=entry.mode & ~_AS_OWNER) if stat.S_ISREG(entry.mode) else entry
