import sys

import pytest

from bot.core.errors import SetupError
from bot.tools.plugins import installed_tools

PRELUDE = "from bot.tools.base import Tool\ndef named(name): return Tool(name, '', {}, None)\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(source):
        (tmp_path / "pager_tools.py").write_text(PRELUDE + source)
        info = tmp_path / "steerbot_pager-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: steerbot-pager\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text("[steerbot.tools]\npager = pager_tools:tools\n")
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    sys.modules.pop("pager_tools", None)


@pytest.mark.parametrize(("value", "names"), [("named('a')", ["a"]), ("[named('a'), named('b')]", ["a", "b"])])
def test_a_package_adds_one_tool_or_several(install, value, names):
    install(f"tools = {value}")
    assert [tool.name for tool in installed_tools()] == names


@pytest.mark.parametrize(
    "source", ["import not_installed", "tools = 'a'", "tools = named('a b')", "tools = [named('a'), named('a')]"]
)
def test_a_broken_package_is_named(install, source):
    install(source)
    with pytest.raises(SetupError, match=r"steerbot-pager.*uninstall"):
        installed_tools()


def test_a_package_cannot_take_the_name_of_a_tool_that_the_engine_carries_out(install):
    install("tools = named('release')")
    with pytest.raises(SetupError, match="already named release"):
        installed_tools()
