"""The sandbox suite's own tests, run on pods. Those that patch the bot's process or use its disk are left out."""

from types import FunctionType

from tests.workspace import (
    test_changes,
    test_checkpoints,
    test_hosts,
    test_sandboxes,
    test_shared_sandbox,
    test_tools,
    test_undo,
)

SUITE = {
    test_sandboxes: """
        a_command_gives_its_code no_process_outlives_its_call a_stop_in_the_first_moments
        memory_and_processes_are_limited git_goes_on endless_output commands_side_by_side a_spawned_process_talks""",
    test_shared_sandbox: """
        a_server_answers a_background_command_gives commands_get_what a_command_that_kills a_command_cannot_speak
        allowed_hosts_are_reached ending_a_run_in the_executor_refuses""",
    test_hosts: "only_allowed_hosts",
    test_tools: "links_and_absolute what_is_not_a_text a_long_file listing_and_searching",
    test_checkpoints: "undo_brings_back an_edit_that_keeps changes_put_hooks changes_show_a_commit",
    test_undo: """
        attachments_come_back an_attachment_that a_mark_that the_home_comes_back what_set_up_installed""",
    test_changes: "an_edit_in_a_cache an_install_is_counted what_the_bot_saved",
}


def on_pods(test):
    """A copy that is not run for each local sandbox."""
    copy = FunctionType(test.__code__, test.__globals__, test.__name__)
    copy.pytestmark = [mark for mark in getattr(test, "pytestmark", ()) if mark.args[0] != "sandbox"]
    return copy


for module, beginnings in SUITE.items():
    for beginning in beginnings.split():
        (name,) = (name for name in vars(module) if name.startswith(f"test_{beginning}"))
        globals()[name] = on_pods(getattr(module, name))
