"""Real compilers in the sandbox."""

import pytest

from bot.config.settings import Settings
from bot.workspace.base import WorkspaceSpec
from bot.workspace.manager import LocalWorkspaces


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
async def test_address_sanitizer_passes_a_sound_program_and_catches_an_overflow(tmp_path, sandbox):
    workspace = (await LocalWorkspaces.open(Settings(data_dir=tmp_path, sandbox=sandbox))).get("t", WorkspaceSpec())
    await workspace.prepare()
    await workspace.write("a.c", b"int main(int count, char **words) { int a[2] = {0}; return a[count]; }\n")
    sound = await workspace.run("gcc -fsanitize=address a.c && ./a.out")
    assert sound.exit_code == 0, sound.output
    assert "stack-buffer-overflow" in (await workspace.run("./a.out 2")).output
