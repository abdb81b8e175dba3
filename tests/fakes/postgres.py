"""Debian's PostgreSQL on a private port. It is real: only its place and its troubles are the test's."""

import fcntl
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import asyncpg
import psutil

USER = "steerbot"
PASSWORD = "pg-test-Zx81-password"
# A test that kills the server loses nothing without fsync, since the kernel lives on.
_QUICK = {"fsync": "off", "shared_buffers": "32MB", "max_connections": "200", "full_page_writes": "off"}
# Ends the server and removes its folder once the process that wanted it has gone, even by `kill -9`.
_CLEAN_UP = """
    tail --pid="$1" -s 0.5 -f /dev/null
    pid=$(head -n 1 "$2/data/postmaster.pid") && kill -CONT "$pid" && kill -QUIT "$pid"
    sleep 1; rm -rf "$2"
"""


def program(name):
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}")) or [shutil.which(name)]
    assert found[-1], "PostgreSQL is not installed. `make test` installs it."
    return str(found[-1])


class Postgres:
    """A server of the test's own: `with Postgres() as server`. Its methods block, but for `database` and `sql`.

    It listens on 127.0.0.1 and on `host`, which its URLs name. `settings` are the server's, as in `fsync="on"`.
    """

    def __init__(self, host="127.0.0.1", *, port=None, folder=None, owner=None, **settings):
        self.host = host
        self.port = port or _free_port()
        # Not under pytest's folder, which only root can enter when root runs the tests.
        self.folder = Path(folder or tempfile.mkdtemp(prefix="steerbot-postgres-"))
        self._owner = owner or os.getpid()
        self._settings = _QUICK | settings
        self._process = None
        nobody = pwd.getpwnam("nobody")  # the server refuses to run as root
        self._as = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}

    def __enter__(self):
        return self if self._process else self.start()

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def url(self, database="postgres", *, user=USER, password=PASSWORD, host=None, port=None):
        return f"postgresql://{user}:{password}@{host or self.host}:{port or self.port}/{database}"

    def start(self):
        """Also after `stop` or `kill`, on the same port and with the same data."""
        if not (self.folder / "data").exists():
            self._create()
        settings = self._settings | {"port": self.port, "listen_addresses": ",".join({"127.0.0.1", self.host})}
        options = [f"--{name}={value}" for name, value in settings.items()]
        command = [program("postgres"), "-D", "data", "-k", str(self.folder), *options]
        with (self.folder / "log").open("ab") as log:
            self._process = self._spawn(command, stdout=log, stderr=log, **self._as)
        deadline = time.monotonic() + 60
        while not self._is_ready():
            assert self._process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()
            time.sleep(0.01)
        return self

    def _create(self):
        (self.folder / "password").write_text(PASSWORD)
        if self._as:
            os.chown(self.folder, self._as["user"], self._as["group"])
        self._spawn(["setsid", "--fork", "sh", "-c", _CLEAN_UP, "sh", str(self._owner), str(self.folder)]).wait()
        options = ["--no-sync", "--encoding=UTF8", "--locale=C", f"--username={USER}", "--pwfile=password"]
        command = [program("initdb"), "-D", "data", "--auth=scram-sha-256", *options]
        made = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self._as)
        assert made.returncode == 0, made.stderr
        with (self.folder / "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all all scram-sha-256\n")

    def _spawn(self, command, **options):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return subprocess.Popen(command, cwd=self.folder, start_new_session=True, **quiet | options)

    def _is_ready(self):
        with suppress(OSError):
            lines = (self.folder / "data/postmaster.pid").read_text().split("\n")
            return lines[0] == str(self._process.pid) and "ready" in "".join(lines[7:])
        return False

    def stop(self):
        """As an operator would: connections are ended, and nothing needs recovery."""
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def kill(self):
        """As a crash would."""
        if self._process and self._process.poll() is None:
            processes = self._signal(signal.SIGSTOP)
            self._signal(signal.SIGKILL)
            self._process.wait()
            while any(map(_is_alive, processes)):
                time.sleep(0.005)
            for lock in (self.folder / "data/postmaster.pid", *self.folder.glob(".s.PGSQL.*")):
                lock.unlink(missing_ok=True)

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        """It answers nothing and closes nothing, as behind a partition."""
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def processes(self):
        main = psutil.Process(self._process.pid)
        return [main, *main.children()]

    def _signal(self, number):
        processes = self.processes()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return processes

    @asynccontextmanager
    async def database(self, options=""):
        """The URL of a new, empty database."""
        name = f"test_{secrets.token_hex(6)}"
        await sql(self.url(), f"CREATE DATABASE {name} {options}")
        try:
            yield self.url(name)
        finally:
            with suppress(OSError):  # the test may have left the server stopped
                await sql(self.url(), f"DROP DATABASE {name} WITH (FORCE)")


async def sql(url, statement, *parameters):
    """Runs one statement on a connection of its own, and returns its rows as tuples."""
    connection = await asyncpg.connect(url, timeout=30)
    try:
        return [tuple(row) for row in await connection.fetch(statement, *parameters)]
    finally:
        await connection.close()


def shared_server(owner):
    """One for all the workers of the pytest process `owner`. The first to ask starts it."""
    began = int(psutil.Process(owner).create_time())
    folder = Path(tempfile.gettempdir(), f"steerbot-postgres-{owner}-{began}")
    folder.mkdir(mode=0o700, exist_ok=True)
    with (folder / "port").open("a+") as note:
        fcntl.flock(note, fcntl.LOCK_EX)
        note.seek(0)
        if port := note.read():
            return Postgres(port=int(port), folder=folder)
        server = Postgres(folder=folder, owner=owner).start()
        note.write(str(server.port))
        return server


def _free_port():
    with socket.socket() as trial:
        trial.bind(("127.0.0.1", 0))
        return trial.getsockname()[1]


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
