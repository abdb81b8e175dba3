"""What a pod is asked to be, what it may know, and how its troubles are put. Real pods are in tests/real."""

import json
import random

import pytest

from bot.config.secrets import Masker
from bot.config.settings import Settings, load_settings
from bot.core.errors import SetupError
from bot.workspace.base import Placement
from bot.workspace.kubernetes import manifest
from bot.workspace.kubernetes.fingerprints import Fingerprints
from bot.workspace.kubernetes.link import pack
from bot.workspace.kubernetes.manifest import Shape
from bot.workspace.opening import open_workspaces

SECRETS = {"A_TOKEN": "xoxb-12345678-abc", "B_KEY": "xoxb-12345678-abcdef", "URL": "https://me:p w@host/é"}
ROLES = ("agent", "commands", "outside")


def spec_of(settings=None, placement=None, **options):
    shape = Shape(placement or Placement(), ROLES)
    return manifest.pod(settings or Settings(kubernetes_image="bot"), shape, owner="o", scope="s", **options)["spec"]


@pytest.mark.parametrize("guards", [[], [("a", True), ("a/b", False)]])
def test_no_container_has_rights_or_lacks_limits_and_only_the_keeper_sees_checkpoints(guards):
    spec = spec_of(guards=guards)
    containers = {each["name"]: each for each in (*spec.get("initContainers", ()), *spec["containers"])}
    assert set(containers) == {"keeper", *ROLES}
    assert spec["securityContext"]["runAsUser"] > 0 and spec["automountServiceAccountToken"] is False
    for name, container in containers.items():
        assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        assert all({"cpu", "memory"} <= set(container["resources"][kind]) for kind in ("requests", "limits"))
        parts = [mount.get("subPath", "") for mount in container["volumeMounts"]]
        assert any("workspaces/thread/checkpoints".startswith(part) for part in parts) == (name == "keeper")
        assert any("workspaces/thread/agent".startswith(part) for part in parts) == (name in ("keeper", "agent"))


def test_a_channels_placement_replaces_the_bots_own():
    env = {"KUBERNETES_IMAGE": "bot", "SANDBOX_IMAGE": "tools", "KUBERNETES_NODE_SELECTOR": "'pool = builds', zone=b"}
    settings = load_settings({f"STEERBOT_{name}": value for name, value in env.items()})
    usual, own = spec_of(settings), spec_of(settings, Placement("rust", "gvisor", {"pool": "big"}))
    assert usual["nodeSelector"] == {"pool": "builds", "zone": "b"} and "runtimeClassName" not in usual
    assert (own["nodeSelector"], own["runtimeClassName"]) == ({"pool": "big"}, "gvisor")
    assert [{each["image"] for each in spec["containers"]} for spec in (usual, own)] == [
        {"bot", "tools"},
        {"bot", "rust"},
    ]
    with pytest.raises(SetupError, match=r"NODE_SELECTOR.*pool=builds"):
        load_settings({"STEERBOT_KUBERNETES_NODE_SELECTOR": "builds"})


@pytest.mark.parametrize("seed", range(30))
def test_fingerprints_mask_as_the_secrets_do(seed):
    masker, chance = Masker(SECRETS), random.Random(seed)
    pieces = [piece[: chance.choice([3, 9, 99])] for piece in masker.spellings * 3] + [" ", "\n", "\udce9"]
    text = chance.choice(masker.spellings).join("".join(chance.choices(pieces, k=20)) for _ in range(2))
    assert Fingerprints.of(masker)(text) == masker(text) != text


def test_neither_a_pod_nor_its_keeper_is_given_a_secret():
    settings = Settings(kubernetes_image="bot", api_key="12345678-abc", database_url="postgresql://u:12345678@h/d")
    assert b"1234" not in pack(Fingerprints.of(Masker(SECRETS))) and "1234" not in json.dumps(spec_of(settings))


@pytest.mark.parametrize(("image", "remedy"), [("", "STEERBOT_KUBERNETES_IMAGE"), ("bot", "Set KUBECONFIG")])
async def test_a_missing_image_or_cluster_is_named(image, remedy, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    with pytest.raises(SetupError, match=remedy):
        await open_workspaces(Settings(sandbox="kubernetes", kubernetes_image=image), str, shelf=None)
