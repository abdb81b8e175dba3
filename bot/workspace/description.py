"""What the model is told of its workspace. No I/O."""

from collections.abc import Sequence

from bot.workspace.base import Workspace
from bot.workspace.gateway import Gateway
from bot.workspace.hosts import expand_hosts
from bot.workspace.project import is_served_by


def describe(
    workspace: Workspace, *, notes: Sequence[str], allowed_hosts: Sequence[str], gateway: Gateway | None
) -> str:
    """`notes` are those of its project."""
    spec = workspace.spec
    sentences = [f"Your workspace is {workspace.inside}. Commands start there, and relative paths begin there."]
    if spec.in_place:
        sentences.append("It is the person's own folder. You can commit, but not change git hooks or configuration.")
    elif spec.project:
        sentences.append("It is a clone of the project, on a branch of its own.")
        if not is_served_by(spec.project, gateway):
            fetching = " `git fetch` does not." if workspace.confined else ""
            sentences.append(f"`git push` needs outside=true.{fetching}")
        sentences += notes
    if protected := workspace.confinement.protected:
        sentences.append(f"People have protected these, so nothing can change them: {', '.join(protected)}.")
    if not workspace.confined:
        sentences.append("There is no sandbox, so a person must approve every shell command.")
        return " ".join(sentences)
    hosts = ", ".join(expand_hosts(allowed_hosts))
    network = f"can reach only these hosts: {hosts}" if hosts else "have no network"
    but = " besides the services" if gateway else ""
    sentences.append(f"Commands run in a sandbox, where the system's files are read-only, and {network}{but}.")
    if spec.credentials:
        sentences.append(f"With outside=true they get these variables: {', '.join(sorted(spec.credentials))}.")
    return " ".join(sentences)
