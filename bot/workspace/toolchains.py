"""The parts of the host that a sandboxed command needs in order to build and test, and no more."""

import os
import sys
from contextlib import suppress
from pathlib import Path

SYSTEM = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")))
# /etc is listed, not filtered: mirrors' tokens and services' passwords there are often readable by all.
ETC = (
    *("alternatives", "ld.so.cache", "passwd", "group", "hosts", "localtime", "os-release", "mime.types", "protocols"),
    *("ssl/certs", "ssl/cert.pem", "pki/ca-trust", "pki/tls/certs", "ca-certificates/extracted", "java*", "fonts"),
)
NETWORK_ETC = ("resolv.conf", "nsswitch.conf", "services", "ssh/ssh_known_hosts")
# A folder with one of the signs is an installation, and of it only the parts are shown.
SIGNS = ("pyvenv.cfg", "versions", "installs", "include", "conda-meta", "go.env", "lib/jvm.cfg", "lib/node_modules")
PARTS = (
    *("bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "shims", "plugins", "versions", "version"),
    *("installs", "Cellar", "opt", "conf", "ssl"),
)
GO_PARTS = ("pkg", "src", "go.env", "VERSION")
SECRETS = (".env", "pip.conf", "etc/npmrc", "etc/gitconfig", ".npmrc", ".netrc", ".condarc", "credentials*")


def search_path() -> list[Path]:
    folders = (Path(entry) for entry in os.environ.get("PATH", os.defpath).split(os.pathsep))
    home = Path.home().resolve()
    return [
        folder
        for folder in dict.fromkeys(folders)
        if folder.is_absolute() and os.access(folder, os.R_OK) and not home.is_relative_to(folder.resolve())
    ]


def find_toolchains() -> tuple[list[Path], dict[str, str]]:
    """The paths to show besides the system's, and the variables that lead programs to them."""
    home, path = Path.home(), search_path()
    env = {"PATH": os.pathsep.join(map(str, path))}
    shown: set[Path] = set()
    pending, seen = [*path, Path(sys.executable).resolve().parent], set()
    while pending:
        folder = pending.pop()
        if folder in seen or any(folder.is_relative_to(system) for system in SYSTEM) or not folder.is_dir():
            continue
        seen.add(folder)
        prefix = folder.parent
        installed = prefix not in (home, home / ".local", Path("/")) and any((prefix / sign).exists() for sign in SIGNS)
        if folder in path or installed:
            shown.add(folder)
            pending += (target.parent for target in _link_targets(folder, shown))
        if installed:
            parts = PARTS + GO_PARTS if (prefix / "go.env").exists() else PARTS
            shown.update(prefix / part for part in parts if (prefix / part).exists())
            if (prefix / "shims").exists():
                name = prefix.name.lstrip(".").upper()
                env.update({f"{name}_ROOT": str(prefix), f"{name}_DATA_DIR": str(prefix)})
    rustup = Path(os.environ.get("RUSTUP_HOME", home / ".rustup"))
    if (rustup / "settings.toml").exists():
        shown.update(rustup / part for part in ("toolchains", "settings.toml", "update-hashes", "tmp"))
        env["RUSTUP_HOME"] = str(rustup)
    if (pythons := home / ".local/share/uv/python").is_dir():
        shown.add(pythons)
    return sorted(path for path in shown if path.exists() and shown.isdisjoint(path.parents)), env


def find_secrets(shown: list[Path]) -> list[Path]:
    """Files inside what is shown where package managers keep logins."""
    folders = [Path("/usr"), Path("/usr/local"), Path("/usr/local/etc"), *shown]
    folders += [found for path in shown if path.name in ("versions", "installs") for found in path.glob("*/")]
    return [secret for folder in folders for name in SECRETS for secret in folder.glob(name)]


def _link_targets(folder: Path, shown: set[Path]) -> list[Path]:
    """Where the programs that are links lead, hop by hop. The targets join `shown`."""
    targets: list[Path] = []
    with suppress(OSError):
        for program in folder.iterdir():
            while program.is_symlink() and program.is_file() and os.access(program, os.X_OK):
                program = Path(os.path.normpath(program.parent / program.readlink()))
                if program in targets or any(program.is_relative_to(system) for system in SYSTEM):
                    break
                targets.append(program)
    shown.update(targets)
    return targets
