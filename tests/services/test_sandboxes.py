"""Services from every kind of process, and what an approved command can reach."""

import os
import socket

import psutil
import pytest

from bot.core.events import PromptOpened
from bot.workspace import open_network
from bot.workspace.base import WorkspaceSpec
from bot.workspace.hosts import is_hosts_own
from tests.services.conftest import begin, sh
from tests.workspace.conftest import confining, make, open_workspaces, sandbox, serve  # noqa: F401 (fixtures)
from tests.workspace.image import IMAGE

# ruff: noqa: F811


def own_address():
    """One of this machine's that is no loopback address."""
    addresses = (each for link in psutil.net_if_addrs().values() for each in link if each.family == socket.AF_INET)
    return next(each.address for each in addresses if not is_hosts_own(each.address))


@confining
async def test_an_approved_command_has_a_network_without_the_hosts_loopback_or_link_local_addresses(make, serve):
    assert os.access("/dev/net/tun", os.R_OK | os.W_OK), "slirp4netns needs /dev/net/tun, whose usual mode is 666."
    (closed, seen), (listed, _) = await serve(), await serve()
    address = own_address()
    far, _ = await serve(host=address)
    workspace = await make(WorkspaceSpec(), allowed_hosts=[f"localhost:{listed}"])
    gateway = open_network.NAME_SERVER.removesuffix("3") + "2"  # where slirp4netns would show the host
    reached = [f"--noproxy '*' {address}:{far}", f"{address}:{far}", f"localhost:{listed}"]
    refused = [f"localhost:{closed}", f"--noproxy '' localhost:{closed}", f"--noproxy '*' {gateway}:{closed}"]
    attempts = "; ".join(f"curl -sf -m 5 {target}; echo ." for target in (*reached, *refused))
    result = await workspace.run(f"{attempts}; cat /proc/net/route", outside=True)
    assert result.output.startswith("served.\n" * 3 + ".\n" * 3) and seen == []
    assert "*\t0000FEA9\t00000000\t0201" in result.output  # the route to 169.254.0.0 rejects
    assert not [each for each in psutil.Process().children() if each.name() == "slirp4netns"]


async def test_without_slirp4netns_an_approved_command_still_has_the_proxy_and_is_told(make, serve, monkeypatch):
    monkeypatch.setattr(open_network, "_PATH", "")
    address = own_address()
    port, _ = await serve(host=address)
    result = await (await make()).run(f"curl -s {address}:{port}; curl -s --noproxy '*' {address}:{port}", outside=True)
    assert result.output.startswith("served\n[Only programs that use HTTPS_PROXY") and "slirp4netns" in result.output


@pytest.mark.parametrize("address", ["127.9.9.9", "0.0.0.0", "169.254.0.1", "::1", "::ffff:127.0.0.1", "fe80::1"])
def test_the_hosts_own_addresses_are_known_in_every_spelling(address):
    assert is_hosts_own(address) and not is_hosts_own("10.0.0.5")


@pytest.mark.parametrize("sandbox", ["podman", "none"])
async def test_other_sandboxes_reach_a_service_through_the_same_gate(
    bot, chat, model, service, sandbox, open_workspaces
):
    thread, request = await begin(
        bot, service, channel='tools = { shell = "allow" }', sandbox=sandbox, sandbox_image=IMAGE
    )
    request.call("shell", command=f"curl -sS {service.url}/a; curl -sS -d x {service.url}/b")
    await chat.react(await bot.approval(thread), "✅")
    assert (await model.next()).last == '{"did": "GET /a"}{"did": "POST /b"}'


async def test_on_the_hosts_network_the_proxy_serves_nobody_who_lacks_its_password(bot, model, service):
    _, request = await begin(bot, service, channel='tools = { shell = "allow" }', sandbox="none")
    request = await sh(model, request, f'curl -sS -x "${{HTTPS_PROXY#*@}}" {service.url}/a')
    assert "407" in request.last and not service.received


async def test_an_approved_commands_writes_are_held_too(bot, chat, model, service):
    thread, request = await begin(bot, service, channel='credentials = ["OPS_TOKEN"]')
    request.call("shell", command=f"echo $OPS_TOKEN | base64; curl -sS -d x {service.url}/b", outside=True)
    await chat.react(await bot.approval(thread), "✅")
    await chat.react(await bot.approval(thread, 2), "❌")
    assert (await model.next()).last.startswith("c3RlZXJib3Qt")  # "steerbot-"
    assert len(bot.events(PromptOpened)) == 2 and not service.received
