import asyncio

from bot.slots import Slots


async def queue_up(slots, people, served):
    async def take(person):
        await slots.take(person)
        served.append(person)

    tasks = [asyncio.create_task(take(person)) for person in people]
    await asyncio.sleep(0)
    return tasks


async def test_a_free_slot_goes_to_whoever_holds_fewest():
    slots, served = Slots(3), []
    *_, bobs = await queue_up(slots, ["alice"] * 40 + ["bob"], served)
    slots.give_back("alice")
    await bobs
    assert served == ["alice"] * 3 + ["bob"]


async def test_with_one_slot_people_take_turns():
    slots, served = Slots(1), []
    waiting = set(await queue_up(slots, ["alice"] * 4 + ["bob"] * 2 + ["carol"], served))
    while waiting := (await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED))[1]:
        slots.give_back(served[-1])
    assert served == ["alice", "bob", "carol", "alice", "bob", "alice", "alice"]


async def test_a_slot_that_is_handed_to_a_run_as_it_is_stopped_is_not_lost():
    slots, served = Slots(1), []
    _, stopped, last = await queue_up(slots, ["alice", "bob", "carol"], served)
    slots.give_back("alice")
    stopped.cancel()
    await last
    slots.give_back("carol")
    assert served == ["alice", "carol"] and not slots.is_full


async def test_one_persons_many_runs_give_way_to_anothers_first_at_their_next_step(bot, chat, model):
    await bot.start(max_runs=2)
    tasks = [await chat.mention(f"alice's job {number}") for number in range(5)]
    first, second = await model.next(), await model.next()
    await bot.card(tasks[-1].thread, "waiting for one of the other runs")
    await bot.card((await chat.mention("bob's job", "bob")).thread, "waiting for one of the other runs")
    first.call("look", what="a")
    bobs = await model.next()
    assert "bob's job" in bobs.last
    second.call("look", what="b")
    assert (await model.next()).results == ["did b"]  # one each is fair, so this one keeps its slot
    bobs.say("done")
    assert (await model.next()).results == ["did a"]  # ahead of her runs that have not begun
