import os

from aiohttp import web

from tests.fakes.forge import FakeForge
from tests.fakes.service import TOKEN
from tests.guides.reader import Reader
from tests.services.conftest import new_repository, sh
from tests.workspace.conftest import git

SHOP = "def total(price, quantity):\n    return price\n"
TEST = "from shop import total\nassert total(2, 3) == 6\n"


async def test_from_a_bug_report_to_a_pull_request(served, model, internet):
    async def issue(http, request):
        return web.json_response({"title": "Three cost as much as one"} if request.is_signed_in else {})

    new_repository(internet, "example/shop", {"shop.py": SHOP})
    forge = FakeForge(internet, "github", "example/shop")
    internet.routes["GET /repos/example/shop/issues/12"] = issue
    served.env |= {name: os.environ[name] for name in ("HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "GIT_SSL_CAINFO")}
    reader = Reader("pull-request", served, {"github_pat_your_token": TOKEN})
    reader.saves(".env")
    reader.saves("steerbot.toml")
    await reader.starts_steerbot()

    await reader.acts()
    request = await sh(model, await model.next(), "curl -sS https://api.github.com/repos/example/shop/issues/12; env")
    assert "Three cost as much as one" in request.last and TOKEN not in request.last
    await reader.acts()
    (await model.next()).calls(
        ("edit_file", {"path": "shop.py", "old": "return price", "new": "return price * quantity"}),
        ("write_file", {"path": "test_shop.py", "content": TEST}),
        ("shell", {"command": "python3 -B test_shop.py && git add . && git commit -qm 'Count the quantity'"}),
    )
    await reader.sees()

    (await model.next()).call("pull_request", title="Count the quantity in totals", body="Fixes #12.")
    await reader.sees()
    assert not internet.writes
    await reader.acts()
    await reader.sees()
    [pull] = forge.pulls
    changed = git(internet.folder / "example/shop.git", "diff", "--name-only", pull["to"], pull["from"])
    assert changed.split() == ["shop.py", "test_shop.py"]
    assert reader.is_done
