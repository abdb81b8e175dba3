"""Protected paths, in each kind of sandbox and in a person's own folder."""

import pytest

from bot.workspace.base import Confinement, WorkspaceSpec
from tests.workspace.conftest import confining, sh

CHANGE = "for path in app.py new/file; do rm -rf $path; mkdir -p $path/x && echo could change $path; done 2>/dev/null"


@confining
@pytest.mark.parametrize("is_in_place", [False, True])
async def test_a_protection_holds_in_the_next_run_too_and_leaves_no_trace(make, checkout, is_in_place):
    workspace = await make(WorkspaceSpec(in_place=checkout) if is_in_place else WorkspaceSpec(project=str(checkout)))
    async with workspace.one_sandbox():
        await sh(workspace, "true")
        await workspace.confine(Confinement(protected=("app.py", "new/file")))
        assert (await workspace.run(CHANGE)).output == ""
    async with workspace.one_sandbox():
        assert (await workspace.run(CHANGE)).output == ""
    assert (workspace.root / "app.py").read_text() == "print(1)\n" and not (workspace.root / "new").exists()
    await workspace.confine(Confinement())
    assert (await workspace.run(CHANGE)).output.count("could change") == 2
