"""Hypothesis shuffles everything that can happen to a thread, and the promises are checked after every step."""

from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from bot.core.inputs import Closure, SlashCommand
from tests.proof.chat import PEOPLE, SECRET, THREAD
from tests.proof.world import WAIT_TIMEOUT, World

one_of = st.sampled_from
POINTS = [(side, kind) for kind in ("commit", "send", "model", "tool") for side in ("before", "after")]
# What passes after a step: a time, or the time until the engine is in the middle of something.
THEN = one_of([(0.3,), (0,), (0.003,), (0.02,), (0.1,), (1,), (3,), *((3, point) for point in POINTS)])
# Small parts, since Hypothesis draws larger numbers from the constants of whichever modules happen to be loaded.
CHANCE = st.tuples(*[st.integers(0, 99)] * 4).map(str)
LATE = one_of([0, 0, 0, 0, 0.01, 0.1, 1.5])
WHO = one_of(["alice", "alice", "alice", "bob", "bob", "carol", "carol", "mallory"])
AGO = one_of([1, 1, 1, 2, 2, 3, 5, 9])
WORK = one_of(["{}", "{}", "{}", "!fyi {}", "!urgent {}", "!now {}", "!later {}", "{} " + SECRET])
COMMANDS = ["!restart", "!restart afresh", "!new", "!undo", "!mute", "!status", "!remember it", "yes", "thanks", "1"]
COMMANDS += [f"!remember {SECRET}", "!forget it", "!undo it"]
COMMANDS += [f"!mode {mode}" for mode in ("steer", "queue", "interrupt")]
CONTROLS = ["!pause", "!pause", "!pause {}", "!resume", "!resume {}", "!protect a", "!protect a", "!protect typo"]
CONTROLS += ["!unprotect a", "!unprotect a", "!details"]
RULES = [{"approvals": 2}, {"protect": ("b",)}, {"allowed_hosts": ("example.com",)}, {"max_daily_cost": 0.03}]
REVISITS = ["{}", "{}", "!now {}", "!later {}", "stop", "!remember it", "", "delete", "delete", "repeat"]
FAULTS = ["write", "write", "send", "send's reply", "send's reply", "read", "edit", "rate", "refusal", "checkpoint"]
FAULTS += ["refusal", "shut out", "sandbox"]


def recent(items, ago):
    """A list of the one item that is `ago` from the end, or of the oldest, or of none."""
    return list(items)[-ago:][:1]


class Schedule(RuleBasedStateMachine):
    world = None

    def __init__(self, seen):
        super().__init__()
        self.seen = seen

    @initialize(
        chance=CHANCE,
        mode=one_of(["steer", "steer", "queue", "interrupt"]),
        approver=one_of([None, "bob carol"]),
        rules=one_of([{}, {}, RULES[0], *RULES]),
        joined_later=one_of([False, False, True]),
        is_paced=st.booleans(),
        is_shared=st.booleans(),
        then=THEN,
    )
    def begin(self, chance, mode, approver, rules, joined_later, is_paced, is_shared, then):
        self.world = World(
            chance, mode, approver, joined_later=joined_later, is_paced=is_paced, is_shared=is_shared, **rules
        )
        self.world.say("{}", names_bot=True)
        self.world.run(*then)

    @rule(text=WORK, who=WHO, to=one_of(["", "", "names_bot", "opens_with_other"]), late=LATE, then=THEN)
    def say(self, text, who, to, late, then):
        self.world.say(text, who, late, **({to: True} if to else {}))
        self.world.run(*then)

    @rule(text=WORK, then=THEN)
    def mention(self, text, then):
        self.say(text, "alice", "names_bot", 0, then)

    @rule(text=one_of(COMMANDS), who=WHO, late=LATE, then=THEN)
    def command(self, text, who, late, then):
        self.say(text, who, "", late, then)

    @rule(text=one_of(CONTROLS), who=WHO, late=LATE, then=THEN)
    def control(self, text, who, late, then):
        self.say(text, who, "", late, then)

    @rule(what=one_of(["pause", "protect a"]), who=WHO, other=WHO, point=one_of(POINTS), then=THEN)
    def hold_back_and_let_go(self, what, who, other, point, then):
        world = self.world
        world.next_tool = "post" if what == "pause" else "serve"
        if not world.ledger.run:
            world.say("{}", names_bot=True)
        for _ in range(2):
            world.run(1)
            world.cooperate()
        world.run(3, until=point)
        world.next_tool = "change"
        self.say(f"!{what}", who, "", 0, (0.1,))
        for _ in range(2):
            world.respond_to_prompts()
            world.run(2)
        self.say("!resume" if what == "pause" else f"!un{what}", other, "", 0, then)

    @rule(late=one_of([0, 0.002, 0.01]), then=THEN)
    def steer_several_reads(self, late, then):
        self.world.next_tool = "looks"
        self.mention("{}", (3, ("after", "model")))
        self.say("{}", "alice", "", late, then)

    @rule(who=WHO, then=THEN)
    def approve_alone(self, who, then):
        self.world.next_tool = "deploy"
        self.mention("{}", (3,))
        self.react("✅", who, 1, 0, then)

    @rule(rules=one_of([*RULES, {"protect": ()}]), then=THEN)
    def save_rules(self, rules, then):
        self.world.cooperate()
        self.world.run(0.01)
        self.world.save_rules(**rules)
        self.world.run(*then)

    @rule(how=one_of(["message", "slash", "reaction"]), who=WHO, ago=AGO, late=LATE, then=THEN)
    def stop(self, how, who, ago, late, then):
        world = self.world
        if how == "message":
            world.say("stop", who, late)
        elif how == "slash":
            world.deliver(
                SlashCommand(world.name("slash"), THREAD.channel, THREAD, PEOPLE[who], "stop", world.now), late
            )
        else:
            for target in recent([*world.chat.messages, *(shown.id for shown in world.chat.shown)], ago):
                world.react(target, "🛑", who, late)
        world.run(*then)

    @rule(lines=one_of([400, 700]), side=one_of(["before", "after"]), late=LATE, then=THEN)
    def stop_a_long_answer(self, lines, side, late, then):
        world = self.world
        world.answer_lines = lines
        world.say("{}", names_bot=True)
        world.run(3, until=("after", "model"))
        world.run(3, until=(side, "send"))
        self.stop("message", "alice", 1, late, then)

    @rule(how=one_of(REVISITS), ago=AGO, late=LATE, then=THEN)
    def revisit(self, how, ago, late, then):
        for message in recent(self.world.chat.messages.values(), ago):
            if how == "delete":
                self.world.delete(message, late)
            elif how == "repeat":
                self.world.deliver(message, late)
            elif "word" in message.text:
                self.world.edit(message, how, late)
        self.world.run(*then)

    @rule(emoji=one_of("✅✅❌"), who=WHO, ago=AGO, late=LATE, then=THEN)
    def react(self, emoji, who, ago, late, then):
        for prompt in recent(self.world.chat.of_kind("approval"), ago):
            self.world.react(prompt.id, emoji, who, late)
        self.world.run(*then)

    @rule(who=WHO, ago=AGO, late=LATE, then=THEN)
    def click(self, who, ago, late, then):
        for button in recent(self.world.chat.buttons, ago):
            self.world.click(button.action, who, late)
        self.world.run(*then)

    @rule(what=one_of(["shortcut", "preview", "preview", "closure"]), who=WHO, ago=AGO, late=LATE, then=THEN)
    def something_rarer(self, what, who, ago, late, then):
        world = self.world
        if what == "shortcut":
            world.hand_over(who, late)
        elif what == "closure":
            world.deliver(Closure(THREAD.channel, "It was archived."), late)
        else:
            for message in recent(world.chat.messages.values(), ago):
                world.unfurl(message, late)
        world.run(*then)

    @rule(then=THEN)
    def report(self, then):
        self.world.report()
        self.world.run(*then)

    @rule(rounds=one_of([1, 2, 3]), then=THEN)
    def cooperate(self, rounds, then):
        for _ in range(rounds - 1):
            self.world.cooperate()
            self.world.run(1)
        self.world.cooperate()
        self.world.run(*then)

    @rule(seconds=one_of([2, 25, 65, WAIT_TIMEOUT]))
    def wait(self, seconds):
        self.world.run(seconds)

    @rule(fault=one_of(FAULTS), times=one_of([1, 1, 2, 7]), then=THEN)
    def fail(self, fault, times, then):
        self.world.faults[fault] = times
        self.world.run(*then)

    @rule(seconds=one_of([0.5, 4, 12]), stop=one_of(["", "message", "slash"]), restart=st.booleans(), then=THEN)
    def fill_disk(self, seconds, stop, restart, then):
        self.world.fill_disk(seconds)
        if stop:
            self.stop(stop, "alice", 1, 0, (0.3,))
        if restart:
            self.world.crash()
        self.world.run(*then)

    @rule(then=THEN)
    def drop_or_reconnect(self, then):
        world = self.world
        world.cut_off = not world.cut_off
        (world.disconnect if world.cut_off else world.connect)()
        world.run(*then)

    @rule(seconds=one_of([0.01, 1, 70]), then=THEN)
    def drop_and_resume(self, seconds, then):
        self.world.blip(seconds)
        self.world.run(*then)

    @rule(point=one_of([None, *POINTS]), ahead=one_of([1, 1, 2, 3]), downtime=one_of([0, 0.5, 4, 200]), then=THEN)
    def crash(self, point, ahead, downtime, then):
        world = self.world
        world.downtime = max(downtime, world.downtime if world.life.dead else 0)
        world.disaster = world.crash
        if point:
            world.doom = (*point, world.points[point] + ahead)
        else:
            world.crash()
        world.run(*then)

    @precondition(lambda self: self.world.is_shared)
    @rule(point=one_of(POINTS), ahead=one_of([1, 1, 2, 3]), tool=one_of(["", "deploy", "post"]), then=THEN)
    def lose_lease(self, point, ahead, tool, then):
        world = self.world
        if tool:
            world.next_tool = tool
            self.mention("{}", (3,))
        world.disaster, world.doom = world.lose_lease, (*point, world.points[point] + ahead)
        world.cooperate()
        world.run(1)
        world.run(*then)

    @rule(before_an_approval=st.booleans(), then=THEN)
    def lose_files(self, before_an_approval, then):
        if before_an_approval:
            self.world.next_tool = "deploy"
            self.mention("{}", (3,))
        self.world.lose_files()
        self.world.run(0.3)
        self.cooperate(1, then)

    @rule(text=WORK, then=THEN)
    def correct_at_once(self, text, then):
        message = self.world.say(text, names_bot=True)
        self.world.run(*then)
        self.world.edit(message, "{}")

    @rule(then=THEN)
    def crash_during_a_tool(self, then):
        self.world.cooperate()
        self.world.run(3, until=("before", "tool"))
        self.world.crash()
        self.world.run(*then)

    @rule(during_a_tool=st.booleans(), revoked=one_of([None, None, None, "carol"]), then=THEN)
    def shut_down(self, during_a_tool, revoked, then):
        if during_a_tool:
            self.world.cooperate()
            self.world.run(3, until=("before", "tool"))
        if revoked:
            self.world.revoke(revoked)
        self.world.shut_down()
        self.world.run(*then)

    @rule(then=THEN)
    def shut_down_among_workers(self, then):
        self.world.next_tool = "delegate"
        self.mention("{}", (3, ("after", "model")))
        self.shut_down(True, None, then)

    @rule(seconds=one_of([0.05, 1, 5]), then=THEN)
    def fill_machine(self, seconds, then):
        self.world.fill_machine(seconds)
        self.world.next_tool = "change"
        self.world.run(*then)

    def teardown(self):
        if world := self.world:
            try:
                if not world.promises.broken:
                    world.come_to_rest(one_more=True)
                    self._count(world)
            finally:
                world.close()

    def _count(self, world):
        self.seen.update(
            schedules=1, crashes=world.crashes, shutdowns=world.shutdowns, messages=len(world.promises.words)
        )
        self.seen.update(world.seen)
        self.seen["stops on a full disk"] += world.promises.unstored_stops
        self.seen["reads together"] += world.promises.reads_together
        self.seen.update(action.tool for action in world.promises.actions.values())
        for event in world.ledger.events:
            detail = next((getattr(event, name) for name in ("fate", "outcome", "verdict") if hasattr(event, name)), "")
            self.seen[f"{type(event).__name__} {detail}".strip()] += 1


def explore(schedules, start=0):
    """Raises `Broken`, or returns how often each thing happened."""
    seen = Counter()
    options = settings(
        max_examples=schedules,
        stateful_step_count=40,
        deadline=None,
        database=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],  # removing a step shifts every later race, so a failure comes with a trace instead
    )
    run_state_machine_as_test(seed(start)(lambda: Schedule(seen)), settings=options)
    return seen


@pytest.mark.timeout(240)  # 30 s of CPU, on cores that other tests share
def test_the_six_promises_hold_in_shuffled_schedules():
    seen = explore(100)
    reached = [
        "deploy",
        "serve",
        "request",
        "crashes",
        "shutdowns",
        "lost leases",
        "lost replies",
        "losses told",
        "stops on a full disk",
        "reads together",
        "PlanShown",
        "NoteProposed",
        "Whispered",
        "RunResumed",
        "Unprotected",
        "ApprovalGiven",
        "RulesApplied",
        "DetailsPosted",
        "WorkerClosed",
        "Compacted",
        "MessageEdited",
        "MessageMoved parked",
        "MessageReceived report",
        "PostRewritten",
        "PostsReleased",
    ]
    reached += [f"CallFinished {outcome}" for outcome in ("held", "denied", "killed", "may have run")]
    assert not [name for name in reached if not seen[name]]
