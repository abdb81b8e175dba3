"""A small container image made of this machine's own programs, so that no registry is needed."""

import hashlib
import os
import re
import subprocess
import tarfile
import tempfile
from pathlib import Path

from filelock import FileLock

PROGRAMS = (
    "sh bash cat chmod curl env git git-receive-pack git-upload-pack grep head ln ls mkdir mv python3 rm setsid sleep "
    "stty touch tr true xargs"
)
EXTRAS = ("/usr/lib/git-core/git", "/usr/lib/git-core/git-remote-http")
# Enough of Python's library to start, and to import `socket` and `ctypes`.
MODULES = (
    "os.py encodings socket.py selectors.py collections enum.py functools.py keyword.py operator.py reprlib.py "
    "types.py ctypes signal.py struct.py __future__.py _collections_abc.py"
)
IMAGE = f"localhost/steerbot-test:{hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]}"
# What Podman needs on a machine without systemd.
ENGINE_SETTINGS = """
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
"""


def build_image():
    lock = FileLock(Path(tempfile.gettempdir(), f"steerbot-test-image-{os.getuid()}.lock"))
    with lock, tempfile.NamedTemporaryFile() as archive:
        if subprocess.run(["podman", "image", "exists", IMAGE]).returncode == 0:
            return
        python = Path("/usr/lib", Path("/usr/bin/python3").resolve().name)
        programs = [*(f"/usr/bin/{name}" for name in PROGRAMS.split()), *EXTRAS, *python.glob("lib-dynload/_ctypes.*")]
        libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True))
        with tarfile.open(archive.name, "w", dereference=True) as tar:
            for path in {*programs, *libraries, "/bin/sh", *(python / name for name in MODULES.split())}:
                tar.add(path)
            tar.add(python / "lib-dynload", recursive=False)
        subprocess.run(["podman", "import", "--quiet", "--change=ENV=PATH=/usr/bin", archive.name, IMAGE], check=True)
