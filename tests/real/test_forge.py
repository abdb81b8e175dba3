"""From a mention to a merged pull request on real Gitea, and real pip and npm through the proxy."""

import asyncio
import base64
import itertools
from urllib.request import Request, urlopen

import pytest

from bot.core.events import CallFinished, PromptOpened
from tests.real.gitea import USER, running_gitea
from tests.services.conftest import prompt_text, sh


@pytest.fixture(scope="module")
def gitea(request):
    with running_gitea(request.config.cache) as forge:
        yield forge


async def begin(bot, gitea, name, channel="", files=None):
    bot.env["FORGE_TOKEN"] = gitea.token
    project = gitea.new_repository(name)
    for path, text in (files or {}).items():
        add_file(gitea, name, path, text)
    await bot.start(f'{gitea.table}[defaults]\nservices = ["forge"]\nproject = "{project}"\n{channel}')
    return await bot.begin("fix the greeting")


def add_file(gitea, repository, path, text):
    gitea.api(
        "POST", f"/repos/{USER}/{repository}/contents/{path}", {"content": base64.b64encode(text.encode()).decode()}
    )


async def test_a_bug_fix_takes_one_approval_and_a_rebase_updates_the_same_pull_request(bot, chat, model, gitea):
    thread, request = await begin(bot, gitea, "shop")
    pulls = f"/repos/{USER}/shop/pulls"
    await chat.say(thread, "!fyi keep it short", "bob")
    request = await sh(model, request, "echo hello > greeting && git add . && git commit -qm 'Greet people'")
    request.call("pull_request", title="Fix the greeting", body="It was missing.")
    prompt = await bot.approval(thread)
    shown = prompt_text(bot, thread)
    assert all(part in shown for part in ("title: Fix the greeting", "It was missing.", "Greet people", "+hello"))
    await chat.react(prompt, "✅")
    request = await model.next()
    assert "/pulls/1" in request.last
    [pull] = gitea.api("GET", pulls)
    assert pull["html_url"] in request.last and len(bot.events(PromptOpened)) == 1
    assert pull["head"]["ref"].startswith("steerbot/fix-the-greeting-")
    assert pull["body"].endswith("Asked by `alice`. Steered by `bob`. Approved by `alice`.")
    assert gitea.api("GET", f"{pulls}/1/commits")[0]["commit"]["author"]["name"] == "alice (via steerbot)"
    await bot.post(thread, f"Opened {pull['html_url']}")
    request.say("Done.")
    await bot.idle(thread)

    add_file(gitea, "shop", "upstream", "theirs\n")
    gitea.api("POST", f"/repos/{USER}/shop/issues/1/comments", {"body": "Please rebase."})
    await chat.say(thread, "see the review")
    read = f"curl -s {gitea.url}/api/v1/repos/{USER}/shop/issues/1/comments; git fetch -q origin pull/1/head"
    request = await sh(model, await model.next(), f"{read} && git pull -q --rebase origin main && cat upstream")
    assert "Please rebase." in request.last and request.last.endswith("theirs")
    request.call("pull_request", title="Fix the greeting, rebased", body="Rebased.")
    prompt = await bot.approval(thread, 2)
    shown = prompt_text(bot, thread, 2)
    assert "FORCED" in shown and "+hello" in shown and "theirs" not in shown
    await chat.react(prompt, "✅")
    request = await model.next()
    assert [each["title"] for each in gitea.api("GET", pulls)] == ["Fix the greeting, rebased"]

    merge = f"""curl -sS -H 'Content-Type: application/json' -d '{{"Do": "merge"}}' {gitea.url}/api/v1{pulls}/1/merge"""
    for number in range(3, 15):
        request.call("shell", command=f"sleep 1; {merge}")
        await chat.react(await bot.approval(thread, number), "✅")
        request = await model.next()
        if "try again later" not in request.last:  # Gitea checks the new commits first
            break
    assert gitea.api("GET", f"{pulls}/1")["merged"], request.last


async def test_git_itself_pushes_large_and_forced_and_another_repository_stays_closed(bot, chat, model, gitea):
    other = gitea.new_repository("secrets")
    thread, request = await begin(bot, gitea, "large")
    request = await sh(model, request, f"git clone {other} /tmp/other")
    assert "could not read Username" in request.last
    request.call("shell", command="head -c 3M /dev/urandom > big; git add .; git commit -qm Big; git push -q")
    await chat.react(await bot.approval(thread), "✅")
    request = await model.next()
    request.call("shell", command="git commit -q --amend -m Bigger; git push -qf; git rev-parse HEAD")
    prompt = await bot.approval(thread, 2)
    assert "FORCED" in prompt_text(bot, thread, 2) and not prompt.buttons
    await chat.react(prompt, "✅")
    head = (await model.next()).last.split()[-1]
    assert head in [branch["commit"]["id"] for branch in gitea.api("GET", f"/repos/{USER}/large/branches")]


async def test_a_file_that_is_named_like_a_read_of_gits_is_not_written_unasked(bot, chat, model, gitea):
    _, request = await begin(bot, gitea, "names")
    file = f"{gitea.url}/api/v1/repos/{USER}/names/contents/a/info/lfs/locks/verify"
    request.call("shell", command=f"""curl -sS -H 'Content-Type: application/json' -d '{{"content": "eA=="}}' {file}""")
    await bot.until(lambda: bot.events(PromptOpened) or bot.events(CallFinished))
    assert len(gitea.api("GET", f"/repos/{USER}/names/commits")) == 1


async def test_a_forge_under_a_path_takes_a_pull_request(bot, chat, model, request):
    with running_gitea(request.config.cache, "/code") as gitea:
        thread, step = await begin(bot, gitea, "shop")
        outside = gitea.url.removesuffix("/code")
        step = await sh(model, step, f"git commit -q --allow-empty -m One; curl -s {outside}/api/v1/user")
        assert f"Only what is under {gitea.url}" in step.last
        for number, title in enumerate(("First", "Second"), 1):
            step.call("pull_request", title=title, body="")
            await chat.react(await bot.approval(thread, number), "✅")
            step = await model.next()
            assert f"{gitea.url}/{USER}/shop/pulls/1" in step.last
        assert [each["title"] for each in gitea.api("GET", f"/repos/{USER}/shop/pulls")] == ["Second"]


@pytest.mark.parametrize(
    "has_lfs", [True, False], ids=["the project has LFS", "another hook is in the place of its own"]
)
async def test_files_in_git_lfs_reach_the_pull_request_though_the_approver_is_slow(bot, chat, model, gitea, has_lfs):
    name = f"weights-{has_lfs}".lower()
    attributes = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
    thread, request = await begin(bot, gitea, name, files={".gitattributes": attributes} if has_lfs else {})
    track = "mkdir -p .git/hooks; echo 'exit 0' > .git/hooks/pre-push; git lfs install --local; git lfs track '*.bin'"
    impatient = "git config lfs.activitytimeout 1"  # for the usual 30 s
    commit = f"echo {name} > a.bin; git add .; git commit -qm Weights"
    request = await sh(model, request, f"{'true' if has_lfs else track}; {impatient}; {commit}")
    request.call("pull_request", title="Add weights", body="")
    for number in itertools.count(1):
        prompt = await bot.approval(thread, number)
        shown = prompt_text(bot, thread, number)
        await asyncio.sleep(1.5)
        await chat.react(prompt, "✅")
        if "title: Add weights" in shown:
            break
    assert "/pulls/1" in (await model.next()).last and number == 4
    branch = gitea.api("GET", f"/repos/{USER}/{name}/pulls/1")["head"]["ref"]
    request = Request(f"{gitea.url}/api/v1/repos/{USER}/{name}/media/a.bin?ref={branch}")
    request.add_header("Authorization", f"token {gitea.token}")
    assert (await asyncio.to_thread(urlopen, request)).read() == f"{name}\n".encode()


WHEEL = """python3 - <<'END'
import zipfile
with zipfile.ZipFile("tiny-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny.py", "print('from the private index')")
    wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1.0\\n")
    wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
    wheel.writestr("tiny-1.0.dist-info/RECORD", "")
END
"""


async def test_pip_and_npm_publish_with_an_approval_and_install_with_none(bot, chat, model, gitea):
    thread, request = await begin(bot, gitea, "packages")
    index, registry = (f"{gitea.url}/api/packages/{USER}/{kind}" for kind in ("pypi", "npm/"))
    fields = "-F name=tiny -F version=1.0 -F sha256_digest=$(sha256sum *.whl | cut -c-64) -F content=@$(ls *.whl)"
    request.call("shell", command=f"{WHEEL}curl -sS {fields} {index}")
    await chat.react(await bot.approval(thread), "✅")
    package = "mkdir tiny; cd tiny; npm init -y; echo 'console.log(42)' > index.js"
    npm = f"npm --registry {registry} --{registry.removeprefix('http:')}:_authToken=$GITEA_TOKEN --no-update-notifier"
    (await model.next()).call("shell", command=f"{package}; {npm} publish")
    await chat.react(await bot.approval(thread, 2), "✅")
    pip = f"python3 -m pip install -q --disable-pip-version-check --index-url {index}/simple --target lib tiny"
    use = f"mkdir /tmp/use; cd /tmp/use; {pip}; python3 lib/tiny.py; {npm} install --no-audit tiny; node -r tiny -e ''"
    request = await sh(model, await model.next(), use)
    assert "from the private index" in request.last and request.last.endswith("42")
    assert len(bot.events(PromptOpened)) == 2
