"""Narrow races that shuffling meets only once in hundreds of schedules, each played on purpose."""

from contextlib import closing

import pytest

from bot.core.events import CallFinished, Compacted, MessageMoved, WorkerClosed
from bot.models.base import RequestRefused
from bot.run.steps import LEFT_TO_MAIN
from tests.proof.world import World

# Each pause is tried in turn, so that the input lands between every pair of the engine's waits.
PAUSES = [milliseconds / 1000 for milliseconds in range(0, 200, 10)]
DEPLOY = ("deploy", {"what": "act"})


def begun(*calls, seed=0):
    """A world whose model first makes these calls, one a step, and from then on answers."""
    steps = iter(calls)

    def script(world, request):
        call = next(steps, None)
        return ("", [call], False) if call else (world.name("answer"), [], False)

    world = World(seed, script=script)
    world.calm = True
    world.say("{}", names_bot=True)
    return closing(world)


def test_a_task_deleted_just_before_it_is_read_causes_no_model_call():
    model_calls = {}  # by whether the deletion was in time
    for pause in PAUSES:
        with begun() as world:
            world.run(pause)
            world.delete(*world.chat.messages.values())
            world.come_to_rest()
            was_withdrawn = any(moved.fate == "withdrawn" for moved in world.ledger.of_kind(MessageMoved))
            model_calls.setdefault(was_withdrawn, set()).add(len(world.promises.requests))
    assert model_calls == {True: {0}, False: {1}}


def test_a_steer_while_an_approval_is_being_prepared_holds_the_call_once():
    for seed, pause in enumerate(PAUSES):
        with begun(DEPLOY, seed=seed) as world:
            world.run(1, until=("after", "model"))
            world.run(pause / 2)
            world.say("{}")
            world.come_to_rest()
            assert [result.outcome for result in world.ledger.of_kind(CallFinished)] == ["held"]


def test_a_steer_just_as_a_question_expires_does_not_keep_the_run_from_ending():
    for pause in PAUSES[:5]:
        with begun(("decide", {"question": "Which?"})) as world:
            world.run(1)
            world.run(world.ledger.thread.run.prompt.opened.expires_at - world.now + pause)
            world.say("!urgent {}")
            world.come_to_rest()


@pytest.mark.parametrize("fault", ["read", "write"])
def test_a_catch_up_that_fails_is_tried_again_without_a_new_connection(fault):
    with begun() as world:
        world.run(1)
        world.disconnect()
        missed = world.say("{}")
        world.faults[fault] = 7
        world.connect()
        world.run(120)
        assert world.ledger.fates[missed.id] == "task"


def test_a_reaction_on_a_prompt_in_doubt_is_found_though_a_catch_up_is_under_way():
    for seed in range(20):
        with begun(DEPLOY, seed=seed) as world:
            world.doom, world.downtime = ("after", "send", 2), 2
            world.run(1)
            world.cooperate()
            world.come_to_rest()
            assert "act" in world.promises.actions


@pytest.mark.parametrize("older", ["stop", "!restart"])
def test_a_stop_is_not_undone_by_an_older_command_that_arrives_after_it(older):
    for pause in PAUSES:
        with begun(DEPLOY) as world:
            world.run(1)
            world.say(older, late=0.1 + pause)
            world.say("!later {}")
            world.say("stop", late=0.1)
            world.run(10)
            assert len(world.promises.requests) == 1


def test_a_card_reposted_in_doubt_as_its_run_ended_is_still_closed():
    with begun(("look", {"what": "act"})) as world:
        world.duration = lambda: 20
        world.run(1)
        world.faults["send's reply"] = 1
        for _ in range(6):
            world.say("{}", "bob", opens_with_other=True)
        world.run(1, until=("after", "send"))
        del world.duration
        world.say("stop")
        world.run(1)
        world.come_to_rest()


def test_a_worker_that_compacts_does_not_get_a_steer_twice_because_another_read_it_first():
    def script(world, request):
        opening, steps = request.messages[0]["content"], len(request.messages)
        if not request.tools or "compacted" in opening or steps > 8:
            return world.name("answer"), [], False
        if "Your part:\nlong" in opening:
            raise RequestRefused("Too long.")
        if "Your part:" in opening:
            return "", [("look", {"what": world.name("act")})], False
        return ("", [("delegate", {"tasks": ["long", "busy"]})], False) if steps == 1 else ("done", [], False)

    for seed in range(20):
        with closing(World(seed, script=script)) as world:
            world.say("{}", names_bot=True)
            while len(world.promises.requests) < 3:
                world.run(1, until=("before", "model"))
            world.say("!fyi {}")
            world.run(100)
            assert world.ledger.of_kind(Compacted)


def test_no_runner_starts_for_a_run_whose_start_was_not_stored():
    for seed in range(20):
        with begun(seed=seed) as world:
            world.run(1, until=("after", "model"))
            while world.ledger.run:
                world.run(1, until=("after", "commit"))
            world.faults["write"] = 3
            world.say("{}")
            world.run(10)
            world.come_to_rest()


def test_a_connection_that_drops_again_at_once_does_not_let_a_tool_start():
    with begun(("look", {"what": "act"})) as world:
        world.run(1, until=("before", "model"))
        world.disconnect()
        world.say("stop")
        world.run(3)
        world.connect()
        world.disconnect()
        world.run(3)
        world.come_to_rest()
        assert not world.promises.actions


def test_a_worker_does_not_go_on_to_compact_while_a_shutdown_waits_for_anothers_tool():
    def script(world, request):
        opening, steps = request.messages[0]["content"], len(request.messages)
        if not request.tools or "compacted" in opening or steps > 1:
            return world.name("answer"), [], False
        if "Your part:\nlong" in opening:
            raise RequestRefused("Too long.")
        if "Your part:" in opening:
            return "", [("look", {"what": "act"})], False
        return "", [("delegate", {"tasks": ["busy", "long"]})], False

    with closing(World(script=script)) as world:

        def duration():
            """Either worker may ask first, so this goes by what has just begun."""
            _, what, detail = world.trace[-1]
            return 10 if what == "tool starts" else 5 if str(detail).endswith("\\nlong'}]") else 0.1

        world.duration = duration
        world.say("{}", names_bot=True)
        world.run(5, until=("before", "tool"))
        world.shut_down()
        world.run(9)
        assert len(world.promises.requests) == 3 and world.promises.running()
        world.come_to_rest()
        assert world.promises.actions["act"].state == "finished"


def test_a_task_edited_into_a_stop_while_its_thread_opens_is_stopped():
    for seed in range(30):
        with begun(DEPLOY, seed=seed) as world:
            world.edit(*world.chat.messages.values(), "stop")
            world.come_to_rest()
            assert not world.promises.actions


def test_workers_that_are_steered_as_their_files_are_lost_leave_both_to_the_main_agent():
    with begun(("delegate", {"tasks": ["one", "two"]})) as world:
        world.run(1, until=("after", "model"))
        world.run(1, until=("before", "model"))
        world.lose_files()
        world.say("{}")
        world.come_to_rest()
        assert [closed.report for closed in world.ledger.of_kind(WorkerClosed)] == [LEFT_TO_MAIN] * 2
