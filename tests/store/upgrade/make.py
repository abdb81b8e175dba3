"""Remakes saved/ by driving a checkout's real `steerbot` through the fakes. It takes about 15 s.

The committed files come from commit 2aeb63b, the release with format 1:

    git clone . ../released
    git -C ../released checkout 2aeb63b
    python -m venv ../released/.venv
    ../released/.venv/bin/pip install --constraint ../released/constraints.txt '../released[acp]'
    python -m tests.store.upgrade.make ../released/.venv/bin/steerbot

Each function below leaves one story as its docstring says.
"""

import argparse
import asyncio
import json
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from tests.store.upgrade import snapshot
from tests.store.upgrade.team import PATIENCE, TASKS, Team

FIRST_TASK_PASSES = "touch part1 && sed -i '/\"TASK-1\"/s/false/true/' .agent/tasks.json"


async def begin(team, story):
    """Returns the story's thread and its first model request."""
    thread = team.threads[story] = await team.mention(story, TASKS[story])
    return thread, await team.request(story)


async def run_command(team, story, request, command):
    """Returns the request that holds the command's result."""
    request.call("shell", command=command)
    return await team.request(story)


async def answer(team, story, request, text):
    request.say(text)
    await team.post(team.threads[story], text)


async def approval(team):
    """A command waits for approval to run outside the sandbox."""
    thread, request = await begin(team, "approval")
    request = await run_command(team, "approval", request, "echo built >> built.txt")
    request.call("shell", command="echo shipped | tee -a shipped.txt", outside=True)
    await team.approval(thread)


async def decide(team):
    """A question from the `decide` tool is open."""
    thread, request = await begin(team, "decide")
    request.call("decide", question="Which region?", options=["Europe", "Asia"])
    await team.post(thread, "Which region?")


async def tag(team):
    """A question from a DECIDE tag is open."""
    thread, request = await begin(team, "tag")
    request.say("Both would do. <promise>DECIDE:Which store? (Redis vs Postgres)</promise>")
    await team.post(thread, "Which store?")


async def parked(team):
    """A follow-up was parked by a stop."""
    thread, _ = await begin(team, "parked")
    await team.receipt(await team.stage.say(thread, "!later update the changelog"), "⏭️")
    await team.stage.say(thread, "stop")
    await team.until(lambda: any("Run" in post.buttons for post in team.stage.posts(thread)), thread)


async def note(team):
    """The channel has a note."""
    thread = await team.mention("note", "!remember we indent with tabs")
    await team.post(thread, "emember")


async def finished(team):
    """The second of two runs changed one file, removed one and added one."""
    thread, request = await begin(team, "finished")
    request = await run_command(team, "finished", request, "echo soup > menu.txt; echo 4 > prices.txt")
    await answer(team, "finished", request, "The menu has soup.")
    await team.stage.say(thread, "Make it salad.")
    request = await team.request("finished")
    request = await run_command(team, "finished", request, "echo salad > menu.txt; rm prices.txt; touch extra.txt")
    await answer(team, "finished", request, "The menu has salad.")


async def undone(team):
    """`!undo` took back a run's file."""
    thread, request = await begin(team, "undone")
    request = await run_command(team, "undone", request, "echo roses > poem.txt")
    await answer(team, "undone", request, "The poem is written.")
    await team.stage.say(thread, "!undo")
    await team.post(thread, "as they were")


async def called_later(team):
    """The bot was called into a thread, read what came before, and answered."""
    opening = await team.stage.write(team.channel("called later"), None, "The disk filled at noon.", user="bob")
    team.threads["called later"] = opening.thread
    await team.stage.say(opening.thread, TASKS["called later"], mention=True)
    await answer(team, "called later", await team.request("called later"), "The logs filled it.")


async def refused_post(team):
    """Slack refused an answer, which was dropped. Nothing else may be posting meanwhile."""
    thread, request = await begin(team, "refused post")
    await team.card(thread)
    team.stage.fail_next_send("restricted_action")
    request.say("There are twelve.")
    await team.post(thread, "could not post my answer")


async def agent(team):
    """An external agent used a tool, and waits for approval of an OUTSIDE command."""
    thread, request = await begin(team, "agent")
    request.call("tool", command="echo pages rendered")
    request = await team.request("agent")
    request.say("<promise>OUTSIDE:echo published | tee -a published.txt</promise>")
    await team.approval(thread)


async def thread_loop(team):
    """`!loop 3` is in its second iteration, with the model thinking. A steer from the first stands."""
    story = "thread loop"
    thread = team.threads[story] = await team.mention(story, "!loop 3")
    await team.request(story)
    await team.stage.say(thread, "never use jQuery")
    request = await run_command(team, story, await team.request(story), FIRST_TASK_PASSES)
    request.say("Made part 1.\n<promise>TASK-1:DONE</promise>")
    await run_command(team, story, await team.request(story), "echo half of part 2 | tee -a part2")
    await team.post(thread, "Iteration 2 of 3")


async def folder_loop(team):
    """`steerbot loop -n 3` was killed in its second iteration, with a standing steer and a steering item in hand."""
    story = "folder loop"
    process = await team.launch("loop", "-n", "3")
    await team.request(story)
    process.stdin.write(b"write British English\n")
    request = await run_command(team, story, await team.request(story), f"{FIRST_TASK_PASSES}; echo old > footer.txt")
    request.say("The footer needs more work.")
    await run_command(team, story, await team.request(story), "echo new footer | tee footer.txt; rm part1; touch draft")
    process.kill()
    await process.wait()


def make_project(root, prompt, steering=""):
    tasks = [json.dumps({"id": f"TASK-{number}", "title": f"Part {number}", "passes": False}) for number in (1, 2)]
    (root / ".agent").mkdir(parents=True)
    (root / ".agent/tasks.json").write_text("[\n" + ",\n".join(tasks) + "\n]\n")
    (root / ".agent/PROMPT.md").write_text(f"{prompt}\n")
    (root / ".agent/STEERING.md").write_text(steering)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost"]
    for words in (["init", "-q", "--template=", "-b", "main"], ["add", "-A"], ["commit", "-qm", "Begin"]):
        subprocess.run([*git, *words], cwd=root, check=True)


async def cards_closed(team):
    """A card's last edit waits for Slack's rate limit, and only the journal says that it has been sent."""
    ended = "SELECT run FROM journal WHERE kind = 'RunEnded'"
    posted = f"SELECT count(*) FROM journal WHERE kind = 'CardPosted' AND event ->> 'run' IN ({ended})"
    closed = "SELECT count(*) FROM journal WHERE kind = 'CardClosed'"
    async with asyncio.timeout(PATIENCE):
        with closing(sqlite3.connect(team.data / "steerbot.db")) as db:
            while db.execute(f"SELECT ({posted}) > ({closed})").fetchall() == [(True,)]:
                await asyncio.sleep(0.1)


async def make(steerbot, folder):
    async with Team.open(folder, steerbot) as team:
        # The fake holds tools to the strictest provider's rules, which the release need not meet.
        team.model.wire.check_tools = lambda tools: None
        team.env["HOME"] = str(team.folder / "home")  # so that nobody's own git settings are saved
        make_project(team.shop, TASKS["thread loop"])
        make_project(team.blog, TASKS["folder loop"], steering="- Fix the footer.\n")
        await team.serve()
        for story in (refused_post, approval, decide, tag, parked, note, finished, undone, called_later, agent):
            await story(team)
        await thread_loop(team)
        await folder_loop(team)
        await cards_closed(team)
        assert await team.stop() == 0
        team.released_runs = json.loads(await team.output("runs", "--json", "--limit", "100"))
        snapshot.save(team)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steerbot", type=Path, help="the released command")
    steerbot = parser.parse_args().steerbot.absolute()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(make(steerbot, folder))


if __name__ == "__main__":
    main()
