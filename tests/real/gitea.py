"""A real Gitea on loopback, from conda-forge, with one user and their token."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

USER = "acme"
_NOBODY = 65534  # Gitea refuses to run as root
_SETTINGS = """\
RUN_USER = {run_user}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://localhost:{port}{prefix}/
LOCAL_ROOT_URL = http://localhost:{port}{prefix}/
USE_SUB_URL_PATH = true
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[service]
REQUIRE_SIGNIN_VIEW = true
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
"""


def installed(cache, package):
    """The folder of its programs."""
    prefix = cache.mkdir(package).absolute() / "env"
    if not (prefix / "bin" / package).exists():
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", package], check=True)
    return prefix / "bin"


@dataclass
class Gitea:
    url: str
    token: str

    def api(self, method, path, body=None):
        """`path` follows /api/v1. It blocks."""
        headers = {"Authorization": f"token {self.token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}/api/v1{path}", data, headers, method=method)
        with urllib.request.urlopen(request) as reply:
            return json.loads(reply.read() or "null")

    def new_repository(self, name):
        """A private one with a README on `main`. Returns the URL to clone."""
        self.api("POST", "/user/repos", {"name": name, "private": True, "auto_init": True, "default_branch": "main"})
        return f"{self.url}/{USER}/{name}.git"

    @property
    def table(self):
        """For steerbot.toml, with the token in FORGE_TOKEN."""
        return f'[services.forge]\nkind = "gitea"\nurl = "{self.url}"\ntoken = "${{FORGE_TOKEN}}"\n'


@contextmanager
def running_gitea(cache, prefix=""):
    with tempfile.TemporaryDirectory() as name, socket.create_server(("127.0.0.1", 0)) as probe:
        home, port = Path(name), probe.getsockname()[1]
        probe.close()
        program = shutil.copy(installed(cache, "gitea") / "gitea", home)  # where that user can reach it
        is_root = os.geteuid() == 0
        run_user = "nobody" if is_root else Path.home().owner()
        (home / "app.ini").write_text(_SETTINGS.format(port=port, prefix=prefix, run_user=run_user))
        for path in (home, home / "app.ini") if is_root else ():
            os.chown(path, _NOBODY, _NOBODY)
        options = {"cwd": home, "env": {"HOME": name, "USER": run_user, "PATH": os.defpath}}
        options |= {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if is_root else {}
        command = [program, "--work-path", name, "--config", f"{name}/app.ini"]

        def gitea(words):
            return subprocess.run([*command, *words.split()], check=True, stdout=subprocess.PIPE, text=True, **options)

        gitea("migrate")
        gitea(
            f"admin user create --username {USER} --random-password --email a@example.com --must-change-password=false"
        )
        token = gitea(f"admin user generate-access-token --username {USER} --scopes all --raw").stdout.split()[-1]
        server = subprocess.Popen([*command, "web"], stdout=subprocess.DEVNULL, **options)
        try:
            forge = Gitea(f"http://localhost:{port}{prefix}", token)
            for _ in range(300):
                with suppress(OSError):
                    forge.api("GET", "/version")
                    break
                time.sleep(0.1)
            yield forge
        finally:
            server.kill()
            server.wait()
