"""Why a pod is not yet working, read from its status. No I/O."""

from dataclasses import dataclass
from math import inf

from bot.core.text import brief
from bot.workspace.kubernetes.manifest import KEEPER, Manifest

PULL_SECONDS = 30  # a registry's passing fault is over by then
_PULLS = {"ErrImagePull": PULL_SECONDS, "ImagePullBackOff": PULL_SECONDS, "ErrImageNeverPull": 0, "InvalidImageName": 0}
_ORDINARY = {"ContainerCreating", "PodInitializing"}
_MAX_CHARS = 400


@dataclass(frozen=True, slots=True)
class Obstacle:
    what: str  # a clause
    remedy: str
    patience: float = inf  # seconds for which it may pass by itself, within the limit on a start


def obstacle_of(pod: Manifest) -> Obstacle | None:
    status = pod.get("status", {})
    for condition in status.get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            remedy = "Add a node, or check the requests and the node selector."
            return Obstacle(f"no node can take it ({_said(condition)})", remedy)
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        if obstacle := _of_container(container):
            return obstacle
    return None


def why_removed(pod: Manifest) -> str:
    """For one that was deleted, evicted or turned away by its node, in whose place another may do."""
    if is_being_deleted(pod):
        return "it was deleted while it started"
    is_disrupted = any(each["type"] == "DisruptionTarget" for each in pod["status"].get("conditions", ()))
    return f"its node gave it up ({_said(pod['status'])})" if is_disrupted or "reason" in pod["status"] else ""


def is_being_deleted(pod: Manifest) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def has_ended(pod: Manifest) -> bool:
    statuses = (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ()))
    is_keeper_dead = any(each["name"] == KEEPER and "terminated" in each["state"] for each in statuses)
    return is_keeper_dead or is_being_deleted(pod) or pod["status"]["phase"] in ("Failed", "Succeeded")


def silent_node_of(pod: Manifest) -> str:
    """The node that was given the pod, if it has said nothing about it yet."""
    return "" if "startTime" in pod["status"] else str(pod["spec"].get("nodeName", ""))


def _of_container(container: Manifest) -> Obstacle | None:
    is_keeper = container["name"] == KEEPER
    setting = "STEERBOT_KUBERNETES_IMAGE" if is_keeper else "the channel's image or STEERBOT_SANDBOX_IMAGE"
    image = container["image"]
    if ended := container["state"].get("terminated"):
        needs = "be built from manifests/Dockerfile" if is_keeper else "have python3 and /bin/sh"
        remedy = f"The image must {needs}: check {setting}."
        return Obstacle(f"its container of {image} ended ({_said(ended)})", remedy, patience=0)
    waiting = container["state"].get("waiting", {})
    reason = waiting.get("reason")
    if reason in _PULLS:
        remedy = f"Check {setting}, and STEERBOT_KUBERNETES_PULL_SECRETS."
        return Obstacle(f"the image {image} cannot be pulled ({_said(waiting)})", remedy, _PULLS[reason])
    if reason and reason not in _ORDINARY:
        return Obstacle(f"its container cannot be made ({_said(waiting)})", "See the pod's events.", PULL_SECONDS)
    return None


def _said(part: Manifest) -> str:
    return brief(part.get("message") or part.get("reason") or "no reason was given", _MAX_CHARS)
