"""The lease alone, between journals in this process."""

import asyncio
import socket
from contextlib import AsyncExitStack

import pytest

from bot.core.errors import Replaced
from bot.store.journal import AlreadyOwned, Candidacy
from bot.store.postgres.journal import PostgresJournal
from tests.fakes.postgres import sql
from tests.fakes.wire import Wire


@pytest.fixture
async def stack(database_url):
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def journal(stack, database_url, tmp_path):
    return lambda seconds=300, url=database_url: stack.enter_async_context(PostgresJournal.open(url, tmp_path, seconds))


async def test_of_many_candidates_one_leads_at_a_time_and_each_gets_a_turn(journal):
    leading, turns = set(), []

    async def take_a_turn(mine, name):
        async with mine.own("slack", Candidacy(name)):
            leading.add(name)
            turns.append(await mine.leader_address("slack") == name and leading == {name})
            leading.remove(name)

    journals = [await journal() for _ in range(4)]
    await asyncio.gather(*(take_a_turn(each, f"address {number}") for number, each in enumerate(journals)))
    assert turns == [True] * 4 and await journals[0].leader_address("slack") == ""


async def test_a_command_is_refused_beside_a_leader_but_waits_out_one_that_crashed(journal, database_url):
    leader, command = await journal(), await journal()
    async with leader.own("slack"), command.own("discord"):
        for other in (command, leader):
            with pytest.raises(AlreadyOwned, match="already running slack"):
                async with other.own("slack"):
                    pass
    no_such_process = f"{socket.gethostname()}:{2**22 + 1}:a"
    await sql(database_url, "UPDATE leases SET holder = $1, seconds = 0.5, renewed_at = now()", no_such_process)
    async with command.own("slack") as tenure:
        assert tenure.holds


async def test_a_leader_that_is_cut_off_has_stopped_before_the_next_begins(journal, stack, database_url):
    wire = await stack.enter_async_context(Wire(database_url))
    first, second = await journal(2, wire.url), await journal()
    async with first.own("slack") as old:
        wire.go_silent()
        async with second.own("slack", Candidacy()):
            assert old.why_ended and old.seconds_left == 0
            wire.mend()
            with pytest.raises(Replaced):
                old.check()
    assert await sql(database_url, "SELECT epoch FROM leases") == [(2,)]


async def test_a_flood_of_requests_to_pass_on_does_not_use_up_the_databases_connections(journal, database_url):
    standby = await journal()
    await asyncio.gather(*(standby.leader_address("slack") for _ in range(2_000)))
    [(sessions,)] = await sql(database_url, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
    assert sessions <= 8
