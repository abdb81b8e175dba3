"""The parts of the host that a sandboxed command needs in order to build and test, and no more."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

SYSTEM = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")))
# /etc is listed, not filtered: mirrors' tokens and services' passwords there are often readable by all.
ETC = (
    *("alternatives", "ld.so.cache", "passwd", "group", "hosts", "localtime", "os-release", "mime.types", "protocols"),
    *("ssl/certs", "ssl/cert.pem", "pki/ca-trust", "pki/tls/certs", "ca-certificates/extracted", "java*", "fonts"),
    "chromium.d",  # Debian's launcher does not start without it
)
NETWORK_ETC = ("resolv.conf", "nsswitch.conf", "services", "ssh/ssh_known_hosts")
# A folder with one of the signs is an installation, and of it only the parts are shown.
SIGNS = ("pyvenv.cfg", "versions", "installs", "include", "conda-meta", "go.env", "lib/jvm.cfg", "lib/node_modules")
PARTS = (
    *("bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "shims", "plugins", "versions", "version"),
    *("installs", "Cellar", "opt", "conf", "ssl"),
)
GO_PARTS = ("pkg", "src", "go.env", "VERSION")
LOGIN_FILES = (".env", "pip.conf", "etc/npmrc", "etc/gitconfig", ".npmrc", ".netrc", ".condarc", "credentials*")


@dataclass(frozen=True, slots=True)
class Toolchains:
    paths: list[Path]  # to show besides the system's
    env: dict[str, str]  # leads programs to them


def find_toolchains() -> Toolchains:
    on_path = _search_path()
    shown, installations = _follow_programs(on_path)
    env = {"PATH": os.pathsep.join(map(str, on_path))}
    for prefix in installations:
        parts = PARTS + GO_PARTS if (prefix / "go.env").exists() else PARTS
        shown.update(prefix / part for part in parts if (prefix / part).exists())
        if (prefix / "shims").exists():  # a version manager, whose shims would look for it in the sandbox's home
            manager = prefix.name.lstrip(".").upper()
            env[f"{manager}_ROOT"] = str(prefix)
            env[f"{manager}_DATA_DIR"] = str(prefix)

    rustup = Path(os.environ.get("RUSTUP_HOME", Path.home() / ".rustup"))
    if (rustup / "settings.toml").exists():
        shown.update(rustup / part for part in ("toolchains", "settings.toml", "update-hashes", "tmp"))
        env["RUSTUP_HOME"] = str(rustup)
    uv_pythons = Path.home() / ".local/share/uv/python"
    if uv_pythons.is_dir():
        shown.add(uv_pythons)

    outermost = [path for path in shown if path.exists() and shown.isdisjoint(path.parents)]
    return Toolchains(sorted(outermost), env)


def find_login_files(shown: list[Path]) -> list[Path]:
    """Files inside what is shown where package managers keep logins."""
    folders = [Path("/usr"), Path("/usr/local"), Path("/usr/local/etc"), *shown]
    for path in shown:
        if path.name in ("versions", "installs"):
            folders += path.glob("*/")
    return [file for folder in folders for name in LOGIN_FILES for file in folder.glob(name)]


def _search_path() -> list[Path]:
    """The bot's PATH, without what would show the whole home folder."""
    home = Path.home().resolve()
    folders = dict.fromkeys(map(Path, os.environ.get("PATH", os.defpath).split(os.pathsep)))
    usable = [folder for folder in folders if folder.is_absolute() and os.access(folder, os.R_OK)]
    return [folder for folder in usable if not home.is_relative_to(folder.resolve())]


def _follow_programs(on_path: list[Path]) -> tuple[set[Path], list[Path]]:
    """The folders of programs and the targets of their links, and the installations that those folders are in."""
    shown: set[Path] = set()
    installations = []
    seen = set()
    pending = [*on_path, Path(sys.executable).resolve().parent]
    while pending:
        folder = pending.pop()
        if folder in seen or _is_in_system(folder) or not folder.is_dir():
            continue
        seen.add(folder)
        is_installed = _is_installation(folder.parent)
        if is_installed:
            installations.append(folder.parent)
        if is_installed or folder in on_path:
            targets = _link_targets(folder)
            shown.update([folder, *targets])
            pending += [target.parent for target in targets]
    return shown, installations


def _is_installation(prefix: Path) -> bool:
    holds_much_else = prefix in (Path.home(), Path.home() / ".local", Path("/"))
    return not holds_much_else and any((prefix / sign).exists() for sign in SIGNS)


def _is_in_system(path: Path) -> bool:
    return any(path.is_relative_to(system) for system in SYSTEM)


def _link_targets(folder: Path) -> list[Path]:
    """Where the programs that are links lead, hop by hop."""
    targets: list[Path] = []
    with suppress(OSError):
        for program in folder.iterdir():
            while program.is_symlink() and program.is_file() and os.access(program, os.X_OK):
                program = Path(os.path.normpath(program.parent / program.readlink()))
                if program in targets or _is_in_system(program):
                    break
                targets.append(program)
    return targets
