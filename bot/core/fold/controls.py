"""Events by which a team holds the agent back, or looks at its work."""

from dataclasses import replace
from typing import assert_never

from bot.core import events as e
from bot.core.state import Thread


def apply_to_controls(thread: Thread, event: e.ControlEvent) -> None:
    match event:
        case e.RunPaused():
            thread.live_run.pause = event
            thread.live_run.pauses += 1
        case e.RunResumed():
            thread.live_run.pause = None
            thread.live_run.resumed_at = event.at
        case e.RulesApplied():
            thread.live_run.rules = event.rules
            thread.grants -= {grant for grant, given in thread.grant_approvals.items() if given < event.rules.approvals}
        case e.Protected():
            thread.protections[event.path] = event
            thread.unchecked_paths.append(event.path)
        case e.ProtectionRenewed():
            thread.protections[event.path] = replace(thread.protections[event.path], at=event.at)
        case e.Unprotected():
            del thread.protections[event.path]
            thread.unchecked_paths = [path for path in thread.unchecked_paths if path != event.path]
        case e.PathChecked():
            thread.unchecked_paths.remove(event.path)
        case e.ApprovalGiven():
            thread.prompts[event.id].approvals[event.by.id] = event
        case e.DetailsRequested():
            thread.details_wanted.append(event.run)
        case e.DetailsPosted():
            thread.details_wanted.remove(event.run)
        case _:
            assert_never(event)
