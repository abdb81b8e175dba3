import asyncio
import base64
import os
import stat
import subprocess

import psutil
import pytest
from aiohttp import web

from bot.config.settings import Settings
from bot.tools.base import Scene
from bot.workspace.base import WorkspaceSpec
from bot.workspace.manager import LocalWorkspaces
from tests.workspace.image import ENGINE_SETTINGS, IMAGE, build_image

confining = pytest.mark.parametrize("sandbox", ["bubblewrap", "podman"])
every_sandbox = pytest.mark.parametrize("sandbox", ["bubblewrap", "podman", "none"])


@pytest.fixture
def sandbox():
    return "bubblewrap"


@pytest.fixture
async def open_workspaces(sandbox, tmp_path, monkeypatch):
    if sandbox == "podman":
        (tmp_path / "containers.conf").write_text(ENGINE_SETTINGS)
        monkeypatch.setenv("CONTAINERS_CONF", str(tmp_path / "containers.conf"))
        build_image()
    opened = []

    async def open_(mask=str, **settings):
        settings = Settings(**{"data_dir": tmp_path / "data", "sandbox": sandbox, "sandbox_image": IMAGE} | settings)
        opened.append(await LocalWorkspaces.open(settings, mask))
        return opened[-1]

    yield open_
    for workspaces in opened:
        await workspaces.close()


@pytest.fixture
def make(open_workspaces):
    async def make_(spec=None, **settings):
        workspace = (await open_workspaces(**settings)).get("thread", spec or WorkspaceSpec())
        await workspace.prepare()
        await workspace.exists(".")  # brings the files
        return workspace

    return make_


@pytest.fixture
async def workspace(make):
    return await make()


@pytest.fixture
async def serve():
    """Start a loopback web server, for its port and the requests that it gets."""
    runners = []

    async def serve_(handler=None, host="127.0.0.1"):
        seen = []

        async def handle(request):
            seen.append(request.path_qs)
            return await handler(request) if handler else web.Response(text="served")

        runners.append(runner := web.ServerRunner(web.Server(handle)))
        await runner.setup()
        await web.TCPSite(runner, host, 0).start()
        return runner.addresses[0][1], seen

    yield serve_
    for runner in runners:
        await runner.cleanup()


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    folder.mkdir()
    (folder / "app.py").write_text("print(1)\n")
    (folder / "AGENTS.md").write_text("\ufeffRun the tests.\n")
    (folder / ".gitignore").write_text(".env\n")
    for arguments in (("init", "-b", "main"), ("add", "."), ("commit", "-m", "Begin")):
        git(folder, *arguments)
    return folder


@pytest.fixture
def remote(checkout, tmp_path):
    git(tmp_path, "clone", "--bare", checkout, "remote.git")
    return tmp_path / "remote.git"


@pytest.fixture
def git_host(serve, remote):
    """Serves the repositories beside `remote` to whoever has the token t0ken, and gives the port."""

    async def backend(request):
        if request.headers.get("Authorization") != f"Basic {base64.b64encode(b'x-access-token:t0ken').decode()}":
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        env = {"GIT_PROJECT_ROOT": remote.parent, "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "bot"}
        env |= {"PATH_INFO": request.path, "QUERY_STRING": request.query_string, "REQUEST_METHOD": request.method}
        env |= {"CONTENT_TYPE": request.content_type, "PATH": os.defpath}
        answer = subprocess.check_output(["git", "http-backend"], env=env, input=await request.read())
        head, _, body = answer.partition(b"\r\n\r\n")
        return web.Response(body=body, headers=dict(line.split(": ") for line in head.decode().splitlines()))

    async def start():
        port, _ = await serve(backend)
        return port

    return start


def git(folder, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "protocol.file.allow=always")
    return subprocess.run(
        ["git", "-C", folder, *identity, *arguments], check=True, capture_output=True, text=True
    ).stdout


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


def nap():
    """A length of sleep by which a test can tell its own processes."""
    return f"300.{int.from_bytes(os.urandom(4))}"


def alive(mark):
    return [found for found in psutil.process_iter(["cmdline"]) if mark in " ".join(found.info["cmdline"] or ())]


async def use(tool, workspace, **arguments):
    return await tool.plan(arguments, Scene(workspace)).run()


async def sh(workspace, command, **options):
    result = await workspace.run(f"set -e; {command}", **options)
    assert result.exit_code == 0, result.output
    return result.output


def picture(root):
    return {
        path: (path.lstat().st_mode, path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes())
        for path in root.rglob("*")
    }


def disk_use(folder):
    """In bytes, leaving out files that another folder has a link to."""
    statuses = [path.lstat() for path in folder.rglob("*")]
    return sum(status.st_blocks * 512 for status in statuses if stat.S_ISDIR(status.st_mode) or status.st_nlink == 1)


def publish(checkout, files, branch="main"):
    """Commits the files to the remote beside the checkout. A text of None deletes one."""
    for name, text in files.items():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            (checkout / name).unlink()
        else:
            (checkout / name).write_text(text)
    git(checkout, "add", "-A")
    git(checkout, "commit", "-m", "Upstream's work")
    git(checkout, "push", "-f", checkout.parent / "remote.git", f"HEAD:refs/heads/{branch}")
