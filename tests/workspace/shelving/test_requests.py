"""The bot believes nothing that a pod sends: a pod keeps to its own thread and project, and to its share of room."""

import random
import stat

import pytest

from bot.core.shelf import MAX_ITEM_BYTES
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.shelving import wire
from bot.workspace.shelving.bundles import digest_of
from bot.workspace.shelving.desk import MAX_NOTE_BYTES, BadRequest
from bot.workspace.shelving.heads import Overtaken
from bot.workspace.shelving.listing import Entry, Layer, encode
from tests.workspace.shelving.pods import NO_PROJECT

PART = "part-" + "0" * 16
OTHER_PART = "part-" + "1" * 16
EMPTY = ((), (), ())
FILE = Entry(stat.S_IFREG | 0o644, 0, 1, chunks=((0, 1, digest_of(b"x")),))
BAD_REQUESTS = [
    (),
    ("open",),
    ("clear",),
    ("put", "head-9", b""),
    ("put", f"../{PART}", b""),
    ("put", f"{PART}\n", b""),
    ("put", PART, "text"),
    ("put", PART, bytes(MAX_ITEM_BYTES)),
    ("get", "thread", "head-1"),
    ("get", "thread-b", PART),
    *((ask, place, PART)[: 2 + (ask == "get")] for ask in ("get", "manifest") for place in ("mirror", "project")),
    ("get", "edition", "facts"),
    *((ask,) for ask in ("edition_parts", "facts", "fetch")),
    ("edition", 1),
    ("commit", 1, EMPTY, b"", "another's edition", True),
    ("commit", 2, EMPTY, bytes(MAX_NOTE_BYTES + 1), "", True),
    ("commit", 3, (("head-1",), (), ()), b"", "", True),
    ("commit", 4, ((PART, PART), (), ()), b"", "", True),
    ("commit", 5, (7, (), ()), b"", "", True),
    ("commit", 6, EMPTY, None, "", True),
]


async def test_a_bad_request_is_refused_and_changes_nothing(bare_site):
    desk = bare_site.depot.desk("a", NO_PROJECT)
    line = wire.Line(desk.answer)
    with pytest.raises(Overtaken):
        await line.call("put", PART, b"before it has opened")
    await line.call("open")
    before = await bare_site.shelf.sizes("thread-a")
    noise = [random.Random(seed).randbytes(seed) for seed in range(50)]
    asked = [(line.token, *request) for request in BAD_REQUESTS] + [
        7,
        {"open": 1},
        ("", "held", 9),
        ("0" * 32, "held", 9),
    ]
    for request in (*map(wire.pack, asked), *noise, b"\x91" * 5000, b"\xdd\xff\xff\xff\xff", b"\x91\xa1\xff"):
        with pytest.raises(BadRequest):
            await desk.answer(request)
    assert await bare_site.shelf.scopes("") == ["thread-a"] and await bare_site.shelf.sizes("thread-a") == before


async def test_a_pod_can_neither_read_nor_claim_nor_replace_a_part_that_is_not_its_to_write(bare_site):
    owner, other = (wire.Line(bare_site.depot.desk(scope, NO_PROJECT).answer) for scope in "ab")
    replaced = wire.Line(bare_site.another_bot().desk("a", NO_PROJECT).answer)
    for line in (replaced, owner, other):
        await line.call("open")
    await owner.call("put", PART, b"private")
    assert await other.call("get", "thread", PART) is None
    with pytest.raises(WorkspaceError, match="missing"):
        await other.call("commit", 1, ((), (), (PART,)), b"", "", True)
    await replaced.call("put", PART, b"spoiled")
    assert await owner.call("get", "thread", PART) == b"private"


@pytest.mark.parametrize("megabytes", [4, 12])
async def test_a_save_past_the_limit_is_refused_takes_no_room_and_a_smaller_one_works(bare_site, megabytes):
    pod = await bare_site.pod(depot=bare_site.another_bot(sandbox_disk_mb=1))
    (pod.files / "small").write_text("kept")
    await pod.save(b"before")
    (pod.files / "large").write_bytes(random.Random(0).randbytes(megabytes << 20))
    with pytest.raises(WorkspaceError, match=r"too large to save.*STEERBOT_SANDBOX_DISK_MB"):
        await pod.save(b"too large")
    assert await bare_site.depot.note("a") == b"before" and await bare_site.stored_bytes() <= 5 << 20
    (pod.files / "large").unlink()
    await pod.save(b"after")
    assert await bare_site.stored_bytes() < 5000
    assert (await bare_site.pod()).picture() == pod.picture()


async def test_a_pod_cannot_fill_the_shelf_with_empty_parts(bare_site):
    line = wire.Line(bare_site.another_bot(sandbox_disk_mb=1).desk("a", NO_PROJECT).answer)
    await line.call("open")
    with pytest.raises(WorkspaceError, match="too large"):
        for number in range(1000):
            await line.call("put", f"part-{number:016}", b"")
    assert len(await bare_site.shelf.sizes("thread-a")) == 1


async def test_what_a_set_up_pod_lists_cannot_lead_out_of_the_build_folder_or_fill_the_bots_disk(
    bare_site, remote, tmp_path
):
    outside = tmp_path / "outside"
    outside.mkdir()
    link = Entry(stat.S_IFLNK | 0o777, target=str(outside))
    cases = [
        ({"files/../../escaped": FILE}, "damaged"),
        ({"files/..": Entry(stat.S_IFDIR | 0o755), "files/../escaped": FILE}, "damaged"),
        ({"files/link": link, "files/link/escaped": FILE}, "damaged"),
        ({"files": link, "files/escaped": FILE}, "damaged"),
        ({"files/device": Entry(stat.S_IFCHR | 0o666)}, "damaged"),
        ({"files/new": FILE._replace(chunks=None)}, "damaged"),
        ({"files/\0": FILE}, "damaged"),
        ({"files/odd": FILE._replace(mode="text")}, "damaged"),
        ({"files/uncounted": FILE._replace(chunks=((0, -1, digest_of(b"x")),))}, "damaged"),
        ({7: FILE}, "damaged"),
        (b"no listing", "damaged"),
        ({"files/huge": FILE._replace(chunks=FILE.chunks * 5000)}, "STEERBOT_SANDBOX_DISK_MB"),
    ]

    async def lie(pod):
        data = listed if isinstance(listed, bytes) else encode(Layer(listed, {OTHER_PART: ((digest_of(b"x"), 1),)}))
        answer = pod.answer

        async def swap(request):
            token, name, *arguments = wire.unpack(request)
            if name == "commit":
                await answer(wire.pack((token, "put", PART, data)))
                await answer(wire.pack((token, "put", OTHER_PART, b"x")))
                arguments[1] = ((PART,), (), (OTHER_PART,))
            return await answer(wire.pack((token, name, *arguments)))

        pod.answer = swap

    bare_site.run_setup = lie
    depot = bare_site.another_bot(sandbox_disk_mb=10)
    spec = WorkspaceSpec(str(remote), "true")
    for listed, refusal in cases:  # noqa: B007
        with pytest.raises(WorkspaceError, match=refusal):
            await depot.facts("a", spec)
    assert not list(tmp_path.rglob("escaped"))
    listed = {"files/honest": FILE, f"{outside}/escaped": FILE}
    await depot.facts("a", spec)
    pod = await bare_site.pod("a", spec, depot)
    await pod.cargo.copy_to(pod.layout, since=0)
    assert (pod.files / "honest").read_text() == "x" and not list(outside.iterdir())
