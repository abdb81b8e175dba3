"""What to do about a sandbox that does not work on this host. All calls block."""

import getpass
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

ROOT = Path("/")
APPARMOR_PROFILE = Path(__file__).with_name("bwrap.apparmor")
_INSTALLED_PROFILE = "/etc/apparmor.d/steerbot-bwrap"


def for_missing(name: str) -> str:
    if name != "bubblewrap":
        return "Install it."
    return "On Debian or Ubuntu, run: sudo apt-get install bubblewrap" if sys.platform == "linux" else "It needs Linux."


def for_bubblewrap() -> str:
    if (ROOT / ".dockerenv").exists():
        options = " ".join(f"--security-opt {name}=unconfined" for name in ("seccomp", "apparmor", "systempaths"))
        return f"Allow user namespaces: start this container with {options}"
    if (ROOT / "run/.containerenv").exists():
        return "Allow user namespaces: start this container with --security-opt 'unmask=/proc/*'"
    if _read("proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
        install = f"sudo install -m 644 {shlex.quote(str(APPARMOR_PROFILE))} {_INSTALLED_PROFILE}"
        return f"Allow user namespaces in AppArmor. Run: {install} && sudo apparmor_parser -r {_INSTALLED_PROFILE}"
    for setting, value in (("kernel.unprivileged_userns_clone", 1), ("user.max_user_namespaces", 15000)):
        if _read(f"proc/sys/{setting.replace('.', '/')}") == "0":
            save = f"echo {setting}={value} | sudo tee /etc/sysctl.d/60-steerbot.conf"
            return f"Allow user namespaces. Run: {save} && sudo sysctl --system"
    return "Allow user namespaces, or use Podman or Docker."


def for_container(engine: str, image: str, error: str) -> str:
    if re.search(r"image not known|no such image", error, re.IGNORECASE):
        return f"Run `{engine} pull {image}`, or set STEERBOT_SANDBOX_IMAGE."
    if engine == "podman" and sys.platform == "linux" and os.geteuid() != 0 and (remedy := _for_rootless_podman()):
        return remedy
    return f"Make `{engine} run --rm {image} true` work for the bot's user, or set STEERBOT_SANDBOX_IMAGE."


def for_mount(engine: str, folder: Path) -> str:
    return (
        f"Let {engine} mount {folder} as the bot's user: run its daemon on this machine, without userns-remap, "
        "and share that folder with it. Or set STEERBOT_DATA_DIR to a folder that it can mount."
    )


def _for_rootless_podman() -> str:
    if re.search(r"^NoNewPrivs:\s*1", _read("proc/self/status"), re.MULTILINE):
        return (
            "Rootless Podman cannot start under NoNewPrivileges, which steerbot.service sets. "
            "Install bubblewrap, or run the bot as a user service, as docs/operating.md describes."
        )
    if not shutil.which("newuidmap"):
        return "On Debian or Ubuntu, run: sudo apt-get install uidmap"
    user = getpass.getuser()
    ranges = [line.split(":") for line in _read("etc/subuid").splitlines() if re.fullmatch(r".+:\d+:\d+", line)]
    if any(owner in (user, str(os.getuid())) for owner, _, _ in ranges):
        return ""
    start = max((int(first) + int(length) for _, first, length in ranges), default=100_000)
    span = f"{start}-{start + 65535}"
    return f"Run: sudo usermod --add-subuids {span} --add-subgids {span} {user} && podman system migrate"


def _read(path: str) -> str:
    try:
        return (ROOT / path).read_text().strip()
    except OSError:
        return ""
