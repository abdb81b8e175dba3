import os
import sys
from pathlib import Path

import psutil
import pytest

from tests.rig import Rig

FAKE_AGENT = Path(__file__).parents[1] / "fakes/acp_agent.py"


def alive(marker):
    return [p for p in psutil.process_iter(["cmdline"]) if marker in " ".join(p.info["cmdline"] or ())]


def put_on_path(monkeypatch, *folders):
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, folders), os.environ["PATH"]]))


def rig_for(agent, chat, model, folder):
    """The fake model is the agent's alone, and all that its sandbox can reach."""
    rig = Rig(chat, model, folder)
    rig.env = {name: value for name, value in rig.env.items() if name not in model.env}
    rig.configure(agent=agent, allowed_hosts=model.url.split("/")[2])
    return rig


def install_fake_agent(folder, model):
    """Returns the variables with which the bot finds and starts it."""
    (program := folder / "programs/fake-agent").parent.mkdir()
    program.write_text(f"#!{sys.executable}\n{FAKE_AGENT.read_text()}")
    program.chmod(0o755)
    path = os.pathsep.join([str(program.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    return {"PATH": path, "FOR_AGENT_MODEL_URL": model.url, "FOR_AGENT_MODEL_KEY": model.key}


@pytest.fixture
async def bot(chat, model, tmp_path, monkeypatch, caplog):
    """Not yet started."""
    variables = install_fake_agent(tmp_path, model)
    monkeypatch.setenv("PATH", variables.pop("PATH"))
    rig = rig_for("fake-agent", chat, model, tmp_path)
    rig.env |= variables
    yield rig
    await rig.stop()
    assert not alive(str(tmp_path / "programs/fake-agent"))
    assert not [record for record in caplog.get_records("call") if record.exc_info]
