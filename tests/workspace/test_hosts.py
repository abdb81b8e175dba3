import pytest

from bot.tools.shell import shell
from bot.workspace.hosts import address_allowed, host_allowed
from tests.workspace.conftest import confining, use


@pytest.mark.parametrize(
    ("host", "port", "entry", "expected"),
    [
        ("Docs.Example.", 443, " docs.example ", True),
        ("docs.example", 22, "docs.example", False),
        ("docs.example", 443, "docs.example:8080", False),
        ("docs.example", 8080, "https://docs.example:8080/path", True),
        ("a.docs.example", 443, "docs.example", False),
        ("a.docs.example", 443, "*.docs.example", True),
        ("baddocs.example", 443, "*.docs.example", False),
        ("api.github.com", 443, "GitHub", True),
        ("::1", 81, "[::1]:81", True),
        ("", 443, "", False),
    ],
)
def test_an_entry_opens_only_what_it_names(host, port, entry, expected):
    assert host_allowed(host, port, [entry]) is expected


@pytest.mark.parametrize("address", ["127.0.0.1", "10.0.0.1", "::1", "::ffff:10.0.0.1", "64:ff9b::a00:1"])
def test_a_private_address_must_be_listed_itself(address):
    assert not address_allowed(address, 443, ["docs.example", "*.1"])
    assert address_allowed(address, 443, ["localhost", "10.0.0.1"])


@confining
async def test_only_allowed_hosts_are_reached_and_a_refused_one_is_named(make, serve):
    (good, reached), (bad, wrongly_reached) = await serve(), await serve()
    workspace = await make(allowed_hosts=(f"127.0.0.1:{good}",))
    ways = ("", "--noproxy ''", "--noproxy '' --proxytunnel")
    result = await use(shell, workspace, command="; ".join(f"curl -s {way} 127.0.0.1:{good}/a?b" for way in ways))
    assert (result.text, result.notice, reached) == ("served" * 3, "", ["/a?b"] * 3)
    result = await use(shell, workspace, command="; ".join(f"curl -s {way} 127.0.0.1:{bad}" for way in ways))
    assert f"127.0.0.1:{bad}" in result.notice and "STEERBOT_ALLOWED_HOSTS" in result.notice
    assert result.notice in result.text and wrongly_reached == []


async def test_an_allowed_name_that_leads_to_a_private_address_is_refused(make, serve, monkeypatch):
    port, seen = await serve()
    monkeypatch.setattr("socket.getaddrinfo", lambda *_: [(2, 1, 6, "", ("127.0.0.1", port))])
    workspace = await make(allowed_hosts=(f"inner.test:{port}",))
    assert (await workspace.run(f"curl -s inner.test:{port}")).refused_hosts == (f"inner.test:{port}",)
    assert seen == []


async def test_the_proxy_answers_nonsense_with_an_error(make):
    workspace = await make(allowed_hosts=("docs.example",))
    result = await workspace.run("exec 3<>/dev/tcp/127.0.0.1/3128; printf 'hello\\r\\n\\r\\n' >&3; head -1 <&3")
    assert "400" in result.output


@pytest.mark.parametrize("address", ["10.1.2.3", "::ffff:10.0.0.1", "fec0::1", "::10.0.0.1", "64:ff9b:1::1", "ff02::1"])
def test_no_spelling_of_a_private_address_counts_as_public(address):
    assert not address_allowed(address, 443, ["example.com"])
