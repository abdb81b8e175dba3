"""When a pod's files are saved, and what is said of those that were not."""

import asyncio
import json

from bot.core.files import Loss
from bot.workspace.base import FilesLost, SandboxLost, WorkspaceError
from bot.workspace.kubernetes import api, saver
from bot.workspace.kubernetes.saver import Saver
from bot.workspace.local import LocalWorkspace


async def test_each_calls_end_is_saved_beside_a_background_process_and_a_failure_is_tried_again(monkeypatch):
    monkeypatch.setattr(saver, "AFTER_SECONDS", 0)
    saves, failures = asyncio.Queue(), [WorkspaceError("The database is down.")]

    async def save():
        if failures:
            raise failures.pop()
        saves.put_nowait(None)

    monkeypatch.setattr(saver, "EVERY_SECONDS", 0.01)
    (saving := Saver(save)).start()
    with saving.changing():
        pass
    await saves.get()
    monkeypatch.setattr(saver, "EVERY_SECONDS", 10**6)
    with saving.changing():
        for _ in range(3):
            with saving.changing():
                await asyncio.sleep(0)
            await saves.get()
    await saving.stop()


async def test_a_loss_names_the_calls_that_wrote_files_since_and_holds_one_that_found_it(bot, model, monkeypatch):
    thread, request = await bot.begin()
    request.call("shell", command="echo saved")
    request = await model.next()
    since = bot.records[-1].at + 0.001
    request.call("look", what="a read")
    request = await model.next()
    failures = [FilesLost("Gone."), SandboxLost("it fell silent")]

    async def run(self, command, **options):
        self.may_have_lost_files = len(failures) == 1
        raise failures.pop()

    async def loss(self):
        return Loss("The pod was lost.", since)

    async def forget_loss(self):
        self.may_have_lost_files = False

    for stand_in in (run, loss, forget_loss):
        monkeypatch.setattr(LocalWorkspace, stand_in.__name__, stand_in)
    request.calls(("shell", {"command": "make"}), ("shell", {"command": "publish"}))
    request = await model.next()
    assert request.results[-2].startswith("May have run: it fell silent") and "Held as" in request.results[-1]
    for told in (request.last, (await bot.post(thread, "The pod was lost.")).text):
        assert "shell make" in told and "echo saved" not in told and "a read" not in told and "publish" not in told


async def test_a_token_from_a_kubeconfigs_plugin_is_asked_for_again(tmp_path, monkeypatch):
    credential = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    plugin = {"apiVersion": credential["apiVersion"], "command": "cat", "args": [str(tmp_path / "token")]}
    kubeconfig = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "ours"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "u", "user": {"exec": plugin}}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    (tmp_path / "token").write_text(json.dumps(credential | {"status": {"token": "first"}}))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setattr(api, "TOKEN_SECONDS", 0)
    cluster = await api.Cluster.open("")
    (tmp_path / "token").write_text(json.dumps(credential | {"status": {"token": "second"}}))
    login = await cluster._clients[0].configuration.auth_settings()
    await cluster.close()
    assert (login["BearerToken"]["value"], cluster.namespace) == ("Bearer second", "ours")
