import asyncio
import gzip
import tracemalloc

import pytest

from bot.config.secrets import Masker
from bot.config.settings import Settings
from bot.core.effects import Effect
from bot.tools import contents, fetch, web
from bot.tools.base import Scene, ToolError
from bot.tools.web import web_tools
from bot.workspace.cuts import MAX_SECRET_BYTES
from tests.fakes.documents import pdf

SECRET = "QZXJ-KVWQ-ZJXK"
mask = Masker({"API_TOKEN": SECRET})


def plan(url, hosts=None, **scene):
    """By default the URL's own host and port are listed."""
    hosts = [url.split("/")[2]] if hosts is None else hosts
    [web_fetch] = web_tools(Settings(allowed_hosts=hosts))
    return web_fetch.plan({"url": url}, Scene(None, **scene))


def by_name(url):
    return url.replace("127.0.0.1", "localhost")


def search(site, query, **scene):
    _, web_search = web_tools(Settings(search_provider="searxng", search_api_base=site.url))
    return web_search.plan({"query": query}, Scene(None, **scene))


async def test_a_page_arrives_as_its_readable_text(site):
    url = site.page("/tides", "Tides", "The café floods twice a day. " * 20 + '<a href="/moon">The moon</a> does it.')
    text = (await plan(url).run()).text
    assert "The café floods" in text
    assert f"{site.url}/moon" in text
    assert not any(clutter in text for clutter in ("Site menu", "track()", "<p>"))


async def test_plain_text_is_kept_documents_are_read_and_other_files_are_refused(site):
    latin = site.serve("/a", body="<é>".encode("latin-1"), content_type="text/plain", charset="latin-1")
    assert (await plan(latin).run()).text == "<é>"
    assert "Alpha" in (await plan(site.serve("/b", body=pdf("Alpha", "Beta"), content_type="text/html")).run()).text
    with pytest.raises(ToolError, match="application/zip"):
        await plan(site.serve("/c", body=b"PK\3\4\0", content_type="application/zip")).run()
    with pytest.raises(ToolError, match="404"):
        await plan(f"{site.url}/missing").run()


@pytest.mark.parametrize(
    ("url", "grant"),
    [
        ("https://listed.test/any?q=1", ""),
        (" HTTPS://Listed.Test./ ", ""),
        ("https://granted.test/any", ""),
        ("https://given.test/page", ""),
        ("https://given.test/page?data=secret", "given.test"),
        ("https://listed.test.other.test/", "listed.test.other.test"),
        ("https://listed.test:8443/", "listed.test"),
        ("https://other.test/listed.test", "other.test"),
        ("https://lísted.test/", "xn--lsted-zsa.test"),
    ],
)
def test_only_an_allowed_host_or_a_given_url_goes_ungated(url, grant):
    planned = plan(url, ["listed.test"], urls=["https://given.test/page"], grants=["granted.test"])
    assert (planned.effect, planned.grant) == (Effect.IRREVERSIBLE if grant else Effect.READ, grant)


@pytest.mark.parametrize(
    "url", ["file:///notes", "a.test", "http://", "http://[", "https://a.test@b.test/", "https://a.test/" + "x" * 9000]
)
def test_a_url_that_is_not_plain_http_is_refused(url):
    with pytest.raises(ToolError, match="URL"):
        plan(url, [])


async def test_nobody_is_asked_to_approve_a_private_address(site):
    url = site.page("/", "Private", "Text")
    urls = [url, by_name(url), *(url.replace("127.0.0.1", host) for host in ("127.1", "[::1]", "app.localhost"))]
    for each in urls:
        with pytest.raises(ToolError, match=r"private address.*STEERBOT_ALLOWED_HOSTS"):
            plan(each, [], urls=[url], grants=["localhost"])


async def test_a_name_that_turns_out_to_be_private_is_refused_as_it_is_dialled(site):
    url = fetch.parse_url(by_name(site.page("/", "Private", "Text")))
    with pytest.raises(ToolError, match=r"private address.*STEERBOT_ALLOWED_HOSTS"):
        await fetch.fetch(url, listed=[site.host], may_follow=bool, mask=str)
    assert not site.visits


async def test_a_redirect_cannot_carry_a_made_up_url_off_the_allowed_hosts(site):
    url = site.redirect("/open", by_name(f"{site.url}/collect?secret"))
    with pytest.raises(ToolError, match="needs approval"):
        await plan(url).run()
    with pytest.raises(ToolError, match="private address"):
        await plan(url, urls=[url]).run()
    assert site.visits == ["/open", "/open"]


async def test_redirects_are_followed_within_bounds(site):
    site.serve("/new", text="Moved here")
    assert (await plan(site.redirect("/old", "new")).run()).text == "Moved here"
    with pytest.raises(ToolError, match="more than 5"):
        await plan(site.redirect("/loop", "/loop")).run()
    with pytest.raises(ToolError, match="http://"):
        await plan(site.redirect("/file", "file:///notes")).run()


async def test_a_page_that_inflates_hugely_is_cut_without_being_held(site):
    body = gzip.compress(b"a" * 60_000_000, 1)
    planned = plan(site.serve("/", body=body, content_type="text/plain", headers={"Content-Encoding": "gzip"}))
    tracemalloc.start()
    try:
        text = (await planned.run()).text
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert text == "a" * contents.MAX_TEXT_BYTES + "\n\n[Cut after 2,000,000 bytes.]"
    assert peak < 25_000_000


async def test_a_silent_site_is_given_up_on(site, monkeypatch):
    monkeypatch.setattr(fetch, "TIMEOUT", 0.05)
    site.routes["/"] = lambda request: asyncio.Future()
    with pytest.raises(ToolError, match="did not deliver"):
        await plan(site.url).run()


async def test_a_search_returns_its_hits_and_their_urls(site):
    url = site.page("/tides", "Tides", "Twice a day")
    planned = search(site, "tides & moon=é")
    result = await planned.run()
    assert (planned.effect, result.urls, site.queries) == (Effect.READ, (url,), ["tides & moon=é"])
    assert result.text == f"Tides\n{url}\nTwice a day"


async def test_a_failed_search_says_why(site):
    site.serve("/search", status=500, text="Out of order")
    with pytest.raises(ToolError, match="Out of order"):
        await search(site, "tides").run()


@pytest.mark.parametrize("kind", ["text/plain", "text/html"])
@pytest.mark.parametrize("border", [1000, 1000 + MAX_SECRET_BYTES], ids=["the cut", "the download's end"])
async def test_no_part_of_a_secret_shows_where_a_page_is_cut(site, monkeypatch, kind, border):
    monkeypatch.setattr(contents, "MAX_TEXT_BYTES", 1000)
    for inside in range(len(SECRET) + 1):
        opening = "<html><body><article><p>" + "The tide is high. " * 30
        body = opening.ljust(border - inside, "a") + SECRET + "b" * 100
        text = (await plan(site.serve("/", body=body.encode(), content_type=kind), mask=mask).run()).text
        assert "The tide is high." in text
        assert text.endswith("[Cut after 1,000 bytes.]")
        assert "Q" not in text


async def test_no_part_of_a_secret_shows_where_a_snippet_is_cut(site):
    for inside in range(1, len(SECRET)):
        site.hits = [{"title": "Tides", "url": site.url, "content": "a" * (web.MAX_SNIPPET_CHARS - inside) + SECRET}]
        text = (await search(site, "tides", mask=mask).run()).text
        assert "aaa[" in text
        assert "Q" not in text


async def test_no_part_of_a_secret_shows_where_a_searchs_error_is_cut(site):
    for shift in range(len(SECRET)):
        site.serve("/search", status=500, text="a" * shift + SECRET * 40)
        with pytest.raises(ToolError, match="secret") as failure:
            await search(site, "tides", mask=mask).run()
        assert "Q" not in str(failure.value)
