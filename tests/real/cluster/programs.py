"""Installs the programs that the cluster is made of, from Debian and conda-forge."""

import os
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

ROOT = Path(__file__).parents[3]
CACHE = user_cache_path("steerbot-tests")

_PREFIX = CACHE / "kubernetes"
_DEBIAN = (
    "containerd:containerd runc:runc /usr/lib/cni/ptp:containernetworking-plugins nft:nftables ip:iproute2 "
    "openssl:openssl curl:curl podman:podman mmdebstrap:mmdebstrap"
)
_CONDA_FORGE = {
    "kube-apiserver": "kubernetes-server=1.34",
    "kubelet": "kubernetes-node=1.34",
    "kubectl": "kubernetes-client=1.34",
    "helm": "kubernetes-helm",
    "etcd": "etcd",
}


def install():
    if os.geteuid() != 0:
        raise SystemExit("The test cluster needs root, to make its namespaces and run containers.")
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "programs.lock"):
        subprocess.run([ROOT / ".ci/system-packages", *_DEBIAN.split()], check=True)
        if all((_PREFIX / "bin" / program).exists() for program in _CONDA_FORGE):
            return
        if not shutil.which("micromamba"):
            raise SystemExit("The test cluster comes from conda-forge. Install micromamba, and try again.")
        packages = _CONDA_FORGE.values()
        subprocess.run(["micromamba", "create", "-qy", "-p", _PREFIX, "-c", "conda-forge", *packages], check=True)


def search_path():
    return f"{_PREFIX / 'bin'}:{os.environ['PATH']}"
