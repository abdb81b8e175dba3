"""The adapter against a Discord that someone else wrote."""

from contextlib import asynccontextmanager

import discord
import simcord

from adapters.discord import platform
from bot.core.inputs import Deletion
from bot.core.posts import Button, Emoji, Post, Upload, notice


@asynccontextmanager
async def simulated(port):
    """Not a fixture, because simcord must be left in the task that entered it."""
    adapter = platform.adapter({"DISCORD_BOT_TOKEN": "unused"})
    adapter.client.port = port
    async with simcord.run(adapter.client) as env:
        guild = env.create_guild()
        role = guild.create_role("oncall")
        alice = guild.add_member(env.create_user("alice"), roles=[role])
        channel = guild.create_text_channel("general")
        await env.settle()
        yield adapter, env, channel, alice, role


async def test_a_task_from_mention_to_answer(port, tmp_path):
    async with simulated(port) as (adapter, env, channel, alice, role):
        await alice.send(channel, f"{adapter.client.user.mention} fix the build")
        task = port.inputs.pop()
        assert (task.text, task.author.groups, port.links) == ("fix the build", (str(role.id),), ["up"])
        question = notice("Which *one*?", Button("First", "pick:1"), mentions=(task.author.id,))
        sent = await adapter.send(task.thread, question, "k")
        await adapter.react(sent.id, Emoji.APPROVE)
        await env.settle()
        (thread,) = channel.threads
        prompt = thread.last_message
        assert (str(thread.id), thread.name) == (task.thread.id, "fix the build")
        assert await adapter.find(task.thread, question, "k", 0) == sent

        await alice.click(prompt, label="First")
        await alice.react(prompt, "✅")
        steer = await alice.send(thread, "use staging")
        await alice.edit(steer, "use production")
        port.reply = notice("Queued.", Button("Undo", "undo"))
        reply = await alice.slash(thread, "later", text="run the tests")
        click, reaction, said, edited, command = port.inputs
        assert (click.action, reaction.message_id, edited.text) == ("pick:1", sent.id, "use production")
        assert (said.thread, command.thread, command.text) == (task.thread, task.thread, "later run the tests")
        assert reply.response.content == "Queued." and reply.response.ephemeral
        assert [each.author for each in await adapter.reactions(sent.id)] == [task.author]
        assert [each.text for each in await adapter.history(task.thread, 0)] == ["fix the build", "use production"]
        assert [each.id for each in (await adapter.survey(0, [task.thread.channel])).messages] == [task.id, said.id]

        await adapter.edit(task.thread, sent.id, notice("Chosen."))
        assert [(m.content, m.components) for m in thread.history() if m.id == prompt.id] == [("Chosen.", [])]
        (tmp_path / "a").write_text("hello")
        await adapter.send(task.thread, Post("answer", file=Upload("a.txt", str(tmp_path / "a"))), "k2")
        assert thread.last_message.attachments[0].filename == "a.txt"
        await alice.delete(steer)
        assert port.inputs[-1] == Deletion(said.id)


async def test_a_dm_carries_the_roles_from_the_shared_server(port):
    async with simulated(port) as (adapter, _, _, alice, role):
        await alice.send_dm("hello")
        (message,) = port.inputs
        assert message.thread.direct and message.author.groups == (str(role.id),)
        await adapter.send(message.thread, notice("hi"), "k")
        reply = alice.user.dm_channel.last_message
        assert reply.content == "hi" and reply.flags == discord.MessageFlags(suppress_embeds=True)
