"""On a host where the sandbox cannot work, the advice is the one that mends it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bot.cli.sandbox_check import check_sandbox
from bot.config.settings import Settings
from bot.workspace import remedies
from bot.workspace.base import WorkspaceError
from tests.workspace.conftest import sh

REPOSITORY = Path(__file__).parents[2]
APPARMOR = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Gives the bot a host with only these programs, and these files under its root."""

    def arrange(programs, files=None):
        scripts = {f"bin/{name}": f"#!/bin/sh\n{script}\n" for name, script in programs.items()}
        for name, text in (scripts | (files or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        monkeypatch.setattr(remedies, "ROOT", tmp_path)
        return Settings(data_dir=tmp_path, sandbox="auto")

    return arrange


@pytest.mark.parametrize(
    ("files", "fix"),
    [
        ({APPARMOR: "1\n"}, f"install -m 644 {remedies.APPARMOR_PROFILE} /etc/apparmor.d/steerbot-bwrap && sudo"),
        ({APPARMOR: "0\n", "proc/sys/user/max_user_namespaces": "0\n"}, "user.max_user_namespaces=15000 | sudo tee"),
        ({".dockerenv": ""}, "--security-opt seccomp=unconfined"),
    ],
)
async def test_doctor_names_what_keeps_bubblewrap_from_working(host, files, fix):
    [check] = await check_sandbox(host({"bwrap": "echo 'bwrap: setting up uid map: Permission denied'; exit 1"}, files))
    assert "uid map" in check.finding and fix in check.fix


@pytest.mark.parametrize(
    ("files", "fix"),
    [
        ({"proc/self/status": "Name:\tx\nNoNewPrivs:\t1\n"}, "as a user service"),
        ({}, "apt-get install uidmap"),
        ({"bin/newuidmap": "", "etc/subuid": "other:100000:65536\n"}, "--add-subuids 165536-231071"),
    ],
)
async def test_doctor_names_what_keeps_rootless_podman_from_working(host, monkeypatch, files, fix):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    [check] = await check_sandbox(host({"podman": "echo 'cannot set up namespace'; exit 125"}, files))
    assert fix in check.fix and "pull" not in check.fix


async def test_an_engine_whose_mounts_do_not_reach_the_bots_files_is_not_chosen(host):
    [check] = await check_sandbox(host({"docker": "exit 0"}))
    assert "No sandbox" in check.finding and "Let docker mount" in check.fix


@pytest.mark.parametrize("has_sudo", [True, False])
def test_make_run_installs_the_profile_or_prints_the_command(host, tmp_path, has_sudo):
    sudo = f'echo "$@" >> {tmp_path}/asked' if has_sudo else "exit 1"
    host({"bwrap": "exit 1", "sysctl": "echo 1", "sudo": sudo, "dirname": f'{shutil.which("dirname")} "$@"'})
    result = subprocess.run([REPOSITORY / ".ci/apparmor"], capture_output=True, text=True)
    commands = (tmp_path / "asked").read_text() if has_sudo else result.stderr
    assert result.returncode == (not has_sudo)
    assert str(remedies.APPARMOR_PROFILE) in commands
    assert "apparmor_parser -r /etc/apparmor.d/steerbot-bwrap" in commands


async def test_off_linux_commands_run_without_allowed_hosts_and_doctor_says_so(make, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.delattr(os, "O_PATH")
    workspace = await make(allowed_hosts="pypi")
    assert await sh(workspace, "echo runs") == "runs\n" and "have no network" in workspace.describe()
    with pytest.raises(WorkspaceError, match="needs a Linux host"):
        async with workspace.spawn(["true"], hosts=["api.example.com"]):
            pass
    checks = await check_sandbox(Settings(data_dir=tmp_path, sandbox="bubblewrap", allowed_hosts="pypi"))
    assert "STEERBOT_ALLOWED_HOSTS" in checks[-1].fix
