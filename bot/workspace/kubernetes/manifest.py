"""A thread's pod, as Kubernetes is asked for it. No I/O.

The keeper has the pod's one volume. Each other container gets only its parts of it, and runs an usher.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from bot.config.settings import Settings
from bot.workspace import mirror, skills
from bot.workspace.base import HOME, INSIDE, SEED, Placement, name_for
from bot.workspace.kubernetes import contract
from bot.workspace.kubernetes.contract import DATA, PYTHON, THREAD, USHER, Guard, Role

Manifest: TypeAlias = dict[str, Any]

KEEPER = "keeper"
NAME_LABEL = {"app.kubernetes.io/name": "steerbot-workspace"}  # by which a network policy finds these pods
OWNER_LABEL = "steerbot/owner"
THREAD_LABEL = "steerbot/thread"
SCOPE = "steerbot/scope"  # an annotation: where its files are on the shelf
SHAPE = "steerbot/shape"  # an annotation that differs if anything but the guards does
_VOLUME = "data"
_USERS = range(10_002, 60_000)  # the limit on processes counts a user's on the whole node, so threads do not share one
_ADDRESSES = {"POD_IP": "status.podIP", "NODE_IP": "status.hostIP"}
_SPARE_DISK_MB = 1_024
_WAIT_FOR_KEEPER = f"""import os, sys, time
while not os.path.exists("{USHER}/door"): time.sleep(0.01)
sys.path.insert(0, "{USHER}")
import usher
usher.main("{USHER}")"""
# Executed in the keeper's container for each connection.
BRIDGE = (PYTHON, "-I", "-S", "-c", f"""import os, socket, time
while not os.path.exists("{contract.ENTRANCE}"): time.sleep(0.01)
keeper = socket.socket(socket.AF_UNIX)
keeper.connect("{contract.ENTRANCE}")
socket.send_fds(keeper, [b"."], [0, 1])
keeper.recv(1)""")  # fmt: skip
_MOUNTS: Mapping[Role, Mapping[str, Path]] = {
    "commands": {HOME: THREAD.command_home, "/tmp": THREAD.tmp},
    # No approver sees what earlier commands left in /tmp, or in the /dev/shm that a pod's containers share.
    "outside": {HOME: THREAD.command_home, "/tmp": contract.OUTSIDE_TMP, "/dev/shm": contract.OUTSIDE_TMP},
    "agent": {HOME: THREAD.agent_home, "/tmp": THREAD.tmp},
}


@dataclass(frozen=True, slots=True)
class Shape:
    """What a pod cannot change once it is made."""

    placement: Placement
    roles: tuple[Role, ...]


def pod(
    settings: Settings,
    shape: Shape,
    *,
    owner: str,
    scope: str,
    guards: Sequence[Guard] = (),
    shunned_nodes: Sequence[str] = (),
) -> Manifest:
    thread = name_for(scope)
    spec = _spec(settings, shape, thread, guards)
    if shunned_nodes:
        elsewhere = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in shunned_nodes]
        preference = {"weight": 100, "preference": {"matchFields": elsewhere}}
        spec["affinity"] = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}}
    metadata = {
        "generateName": f"steerbot-{thread}-",
        "labels": {**NAME_LABEL, OWNER_LABEL: owner, THREAD_LABEL: thread},
        "annotations": {
            SCOPE: scope,
            SHAPE: digest_of(settings, shape, scope),
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        },
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def digest_of(settings: Settings, shape: Shape, scope: str) -> str:
    return name_for(json.dumps(_spec(settings, shape, name_for(scope), ())))


def guards_for(protected: Sequence[str]) -> list[Guard]:
    """A guess, without seeing the files. The keeper corrects it."""
    outermost = {path for path in protected if not any(path.startswith(f"{other}/") for other in protected)}
    above = {str(folder) for path in outermost for folder in Path(path).parents[:-1]}
    return sorted([*((path, False) for path in outermost), *((path, True) for path in above)])


def _spec(settings: Settings, shape: Shape, thread: str, guards: Sequence[Guard]) -> Manifest:
    placement = shape.placement
    user = _USERS[int(thread, 16) % len(_USERS)]
    image = placement.image or settings.sandbox_image or settings.kubernetes_image
    others = [_sibling(settings, role, image, guards, is_main=role == shape.roles[0]) for role in shape.roles]
    keeper = _keeper(settings, guards)
    spec: Manifest = {
        "restartPolicy": "Never",  # a container that started again would mount whatever a command had left there
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": user,
            "runAsGroup": user,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "nodeSelector": dict(placement.node_selector or settings.kubernetes_node_selector),
        "imagePullSecrets": [{"name": name} for name in settings.kubernetes_pull_secrets],
        "volumes": [{"name": _VOLUME, "emptyDir": {}}],
        "containers": [keeper, *others],
    }
    if guards:
        # Only what exists can be mounted, so the others wait until the keeper has brought the files.
        has_guarded = {"exec": {"command": ["/bin/sh", "-c", f"[ -e {contract.GUARDED_MARK} ]"]}}
        probe = {**has_guarded, "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 10**6}
        spec |= {"initContainers": [keeper | {"restartPolicy": "Always", "startupProbe": probe}], "containers": others}
    if runtime_class := placement.runtime_class or settings.kubernetes_runtime_class:
        spec["runtimeClassName"] = runtime_class
    return spec


def _keeper(settings: Settings, guards: Sequence[Guard]) -> Manifest:
    # At once, or the kubelet would make these folders for the other containers, and they would be root's.
    folders = " ".join(sorted({str(THREAD.files), *(str(it) for each in _MOUNTS.values() for it in each.values())}))
    script = f'mkdir -p {folders}; exec {PYTHON} -I -m bot.workspace.kubernetes.keeper "$1"'
    # Files, checkpoints and the project's history all lie on the volume.
    disk = {"ephemeral-storage": f"{3 * settings.sandbox_disk_mb + _SPARE_DISK_MB}Mi"}
    return _container(KEEPER, settings.kubernetes_image) | {
        "command": ["/bin/sh", "-c", script, KEEPER, _literal(json.dumps(list(guards)))],
        "env": [
            *({"name": name, "value": str(DATA)} for name in ("HOME", "TMPDIR")),
            *({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in _ADDRESSES.items()),
        ],
        "volumeMounts": [{"name": _VOLUME, "mountPath": str(DATA)}],
        "resources": {
            "requests": {"cpu": "10m", "memory": "64Mi", "ephemeral-storage": "64Mi"},
            "limits": {"cpu": "1", "memory": "1Gi", **disk},
        },
    }


def _sibling(settings: Settings, role: Role, image: str, guards: Sequence[Guard], *, is_main: bool) -> Manifest:
    """The containers take turns, so only the main one asks for the thread's share."""
    read_only = {
        str(USHER): contract.usher_folder(role),
        mirror.UPSTREAM: contract.PROJECT.upstream,
        skills.SHOWN_AT: contract.SKILLS,
        **({SEED: contract.AGENT_SEED} if role == "agent" else {}),
    }
    mounts = [
        _mount(INSIDE, THREAD.files, is_writable=True),
        *(_mount(f"{INSIDE}/{path}", THREAD.files / path, is_writable=is_writable) for path, is_writable in guards),
        *(_mount(place, source, is_writable=True) for place, source in _MOUNTS[role].items()),
        *(_mount(place, source, is_writable=False) for place, source in read_only.items()),
    ]
    cores = min(settings.kubernetes_cpu_request, settings.kubernetes_cpu_limit) if is_main else 0.001
    megabytes = min(settings.kubernetes_memory_request_mb, settings.sandbox_memory_mb) if is_main else 8
    return _container(role, image) | {
        "command": ["python3", "-I", "-S", "-B", "-c", _WAIT_FOR_KEEPER],
        "volumeMounts": mounts,
        "resources": {
            "requests": {"cpu": _milli(cores), "memory": f"{megabytes}Mi"},
            "limits": {"cpu": _milli(settings.kubernetes_cpu_limit), "memory": f"{settings.sandbox_memory_mb}Mi"},
        },
    }


def _container(name: str, image: str) -> Manifest:
    return {
        "name": name,
        "image": image,
        "workingDir": "/",
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def _mount(place: str, source: Path, *, is_writable: bool) -> Manifest:
    return {"name": _VOLUME, "mountPath": place, "subPath": str(source.relative_to(DATA)), "readOnly": not is_writable}


def _literal(argument: str) -> str:
    """Kubernetes would put a variable's value in the place of `$(NAME)`."""
    return argument.replace("$", "$$")


def _milli(cores: float) -> str:
    return f"{round(cores * 1000)}m"
