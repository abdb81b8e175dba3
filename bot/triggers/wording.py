"""What people and the model are told about triggers."""

from collections.abc import Sequence

from bot.core.buttons import trigger_action
from bot.core.firings import Firing, Report
from bot.core.inputs import Person
from bot.core.posts import Button, Post, notice
from bot.core.text import brief, count, duration
from bot.triggers.trigger import Standing, Storm, Trigger

_LATE_SECONDS = 60
_LISTED = 8  # each has three of a post's 25 buttons
_TASK_CHARS = 200


def on_schedule(trigger: Trigger, owner: Person, standing: Standing, now: float) -> Firing:
    assert trigger.timing
    due = standing.requested_at or standing.due or now
    when = f"{'Run now at' if standing.requested_at else 'Due'} {trigger.timing.show(due)}"
    if now - due > _LATE_SECONDS:
        when += f", {duration(now - due)} late. It stands for all that were missed since"
    task = f"{trigger.task}\n\n[You were started by a schedule. {when}.]" if trigger.task else ""
    title = f"⏰ {trigger.name}: {brief(trigger.work, _TASK_CHARS)}\n{when}."
    return Firing(f"{trigger.name} {due!r}", owner, trigger.spec, task, title, quiet=trigger.quiet)


def on_event(trigger: Trigger, owner: Person, key: str, report: Report) -> Firing:
    title = f"{report.headline}\nTask: {brief(trigger.task, _TASK_CHARS)}"
    return Firing(key, owner, trigger.spec, trigger.task, title, report, trigger.quiet)


def on_storm(trigger: Trigger, owner: Person, storm: Storm) -> Firing:
    what = f"{count(storm.count, 'more event')} came in {duration(storm.latest - storm.began)}"
    which = "each" if len(storm.samples) == storm.count else "the first and the latest"
    text = "\n".join([f"{what}. This is the start of {which}:", *storm.samples])
    task = f"{trigger.task}\n\n[These came too fast for a run each. Deal with them together, and sum them up once.]"
    title = f"🔔 {trigger.name}: {what}, too many for a thread each. They are summed up here."
    key = f"storm {storm.began!r} {storm.count}"  # if it grew after a crash, its summary is no repeat
    return Firing(key, owner, trigger.spec, task, title, Report(trigger.name, title, text))


def pause_notice(trigger: Trigger, why: str) -> Post:
    text = f"I have paused {trigger.name} ({brief(trigger.work)}): {why}"
    resume = Button("Resume", trigger_action("resume", trigger.name), "primary")
    return notice(text, resume, mentions=(trigger.owner.id,))


def listing(known: Sequence[tuple[Trigger, Standing]], words: str) -> Post:
    wanted = words.casefold().strip(" \"'`“”")
    found = [each for each in known if wanted in f"{each[0].name} {each[0].work}".casefold()]
    if not found:
        which = " with those words" if known else ""
        return notice(f"There is no schedule{which} here. To make one, tell me what to do and when.")
    lines = ["Schedules and triggers here:"]
    buttons: list[Button] = []
    for number, (trigger, standing) in enumerate(found[:_LISTED], 1):
        lines.append(f"{number}. {trigger.name}: {brief(trigger.work)}\n    {state_of(trigger, standing)}")
        buttons += _buttons(trigger, standing, number)
    if len(found) > _LISTED:
        lines.append(f"… and {len(found) - _LISTED:,} more. !schedules WORDS lists those that have the words.")
    return notice("\n".join(lines), *buttons)


def state_of(trigger: Trigger, standing: Standing) -> str:
    parts = [str(trigger.timing or ("on a bot's post" if trigger.from_bot else "on a webhook"))]
    parts.append(f"by {brief(trigger.owner.name, 30)}" if trigger.origin else "in steerbot.toml")
    if standing.paused:
        parts.append(f"paused: {brief(standing.paused, 100)}")
    elif trigger.timing:
        parts.append(f"next {trigger.timing.show(standing.due)}" if standing.due else "no further time")
    if standing.live:
        parts.append("running")
    return " · ".join(parts)


def _buttons(trigger: Trigger, standing: Standing, number: int) -> list[Button]:
    switch = "resume" if standing.paused else "pause"
    buttons = [Button(f"{switch.capitalize()} {number}", trigger_action(switch, trigger.name))]
    if trigger.timing:
        buttons.append(Button(f"Run now {number}", trigger_action("run", trigger.name)))
    if trigger.origin:
        buttons.append(Button(f"Delete {number}", trigger_action("delete", trigger.name), "danger"))
    return buttons
