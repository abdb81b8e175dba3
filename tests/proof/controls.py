"""A team's controls, checked against what people and the operator did. No check calls one of the engine's rules."""

from bot.core import events as e

IN_FLIGHT = 0.25  # seconds from the gate's decision, through the disk, to the tool
STEP_COST = 0.01
_STEPS_AT_ONCE = 4  # two workers, each of which may compact first


class Controls:
    def __init__(self, world):
        self._world, self._ledger = world, world.ledger
        self._settings = []  # the channel's rules, each with when it was saved
        self._protected = {}  # for each path, who may lift its protection
        self._owed = {}  # the paths that were protected when each call was let through
        self._paused_at, self._resume_sent = None, 0
        self._spent = 0

    @property
    def is_paused(self):
        return self._paused_at is not None

    def _need(self, promise, kept, what):
        self._world.promises.need(promise, kept, what)

    def saved(self, rules):
        self._settings.append((self._world.now, rules))

    def _lately(self):
        """The rules under which something that begins now may have been decided."""
        since = self._world.now - IN_FLIGHT
        earlier = [rules for at, rules in self._settings if at < since]
        return earlier[-1:] + [rules for at, rules in self._settings if at >= since]

    def approvals_needed(self):
        return min(rules.approvals for rules in self._lately())

    def stored(self, event):
        run = self._ledger.thread.run
        match event:
            case e.MessageReceived(command="pause", fate="command") if run and not run.stop:
                is_in_time = event.at >= max(run.start.requested_at, self._resume_sent)
                if is_in_time and run.start.job != "undo":
                    self._paused_at = self._paused_at or self._world.now
            case e.MessageReceived(command="protect", fate="command"):
                latest = run or self._ledger.thread.last_run
                requester = latest.requester if latest else event.author
                lifters = {event.author.id, *(self._world.approvers or [requester.id])}
                self._protected.setdefault(event.text.split()[1], lifters)
            case e.Unprotected():
                self._need(2, event.by.id in self._protected.pop(event.path), f"{event.by.id} lifted a protection")
            case e.RunPaused():
                self._paused_at = self._paused_at or self._world.now
            case e.RunResumed():
                self._paused_at, self._resume_sent = None, event.at
            case e.StopRequested() if run and run.start.requested_at <= event.at:
                self._paused_at = None
            case e.RunEnded():
                self._need(2, not self.is_paused or event.outcome != "completed", "a paused run went on to its end")
                self._paused_at, self._resume_sent = None, 0
            case e.CallStarted():
                self._need(2, not self.is_paused, f"{event.id} began during a pause")
                self._owed[run.calls[event.id].plan.subject] = set(self._protected)
            case e.Spent():
                self._spent += event.cost

    def tool_started(self, what, confinements):
        """`confinements` are the tool's own, and those of the processes in the background."""
        for given in confinements:
            kept = self._owed[what] <= set(given.protected) and any(
                set(rules.protect) <= set(given.protected) and rules.allowed_hosts == given.hosts
                for rules in self._lately()
            )
            self._need(2, kept, f"{what} began while a process had only {given}")

    def model_call(self):
        limits = [rules.max_daily_cost or float("inf") for _, rules in self._settings]
        if len(self._settings) == 1:  # a step that was let through before a change may wait for the disk
            self._need(6, self._spent < limits[0] + _STEPS_AT_ONCE * STEP_COST, "the channel's daily cost was passed")

    def after_step(self, live):
        if live and live.run and live.run.pause and self._paused_at < self._world.now - 1:
            self._need(6, not self._world.life.slots.is_full, "a paused run holds a slot")
