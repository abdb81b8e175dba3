"""The cluster's images, built without a registry.

manifests/Dockerfile is built on a bootstrapped Debian, and again only when it or a dependency changes. The source of
the moment goes on top as a thin layer.
"""

import compileall
import hashlib
import io
import json
import os
import shutil
import ssl
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path
from py_compile import PycInvalidationMode

from filelock import FileLock

from tests.real.cluster.programs import CACHE, ROOT
from tests.workspace.image import ENGINE_SETTINGS

PLAIN = "localhost/plain:1"
PAUSE = "localhost/pause:1"

_DEBIAN = "localhost/steerbot-test-debian:bookworm"
_DEBIAN_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PLAIN_RECIPE = """\
ARG BASE
FROM ${BASE}
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl git python3
"""
_SITE_PACKAGES = "opt/steerbot/lib/python3.11/site-packages"
_PACKAGES = ("adapters", "bot")
_OCI = "application/vnd.oci.image"


class Image:
    """An OCI image whose older layers are in `layout`."""

    def __init__(self, layout):
        self.layout = layout
        index = json.loads((layout / "index.json").read_text())
        self.manifest = self._read(index["manifests"][0])
        self.config = self._read(self.manifest["config"])
        self._added = {}

    def add_layer(self, content):
        layer = self._add(content, "layer.v1.tar")
        self.manifest["layers"].append(layer)
        self.config["rootfs"]["diff_ids"].append(layer["digest"])
        self.config["history"].append({"created_by": "the source"})

    def write(self, name, file, *, whole):
        """Writes an archive. One that is not `whole` is for a node that has the older layers."""
        self.manifest["config"] = self._add(json.dumps(self.config).encode(), "config.v1+json")
        manifest = self._add(json.dumps(self.manifest).encode(), "manifest.v1+json")
        index = {"schemaVersion": 2, "manifests": [manifest | {"annotations": {"io.containerd.image.name": name}}]}
        files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}', "index.json": json.dumps(index).encode()}
        with tarfile.open(fileobj=file, mode="w|") as archive:
            for path, content in (files | self._added).items():
                _add_file(archive, path, content)
            if whole:
                archive.add(self.layout / "blobs", "blobs")

    def _read(self, descriptor):
        return json.loads((self.layout / "blobs" / descriptor["digest"].replace(":", "/")).read_text())

    def _add(self, content, kind):
        digest = hashlib.sha256(content).hexdigest()
        self._added[f"blobs/sha256/{digest}"] = content
        return {"mediaType": f"{_OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(content)}


def plain():
    """Debian with bash, curl, git and python3, and without steerbot."""
    return _built("plain", _PLAIN_RECIPE)


def pause():
    """Like Kubernetes' own, it sleeps, and leaves no zombie in a pod that shares its processes."""
    image = plain()
    command = ["/usr/bin/env", "--ignore-signal=CHLD", "/usr/bin/sleep", "infinity"]
    image.config["config"] = {"User": "65535:65535", "Entrypoint": command}
    return image


def steerbot():
    """With the source of the day on which it was built."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = (ROOT / "constraints.txt").read_text()
    return _built("steerbot", (ROOT / "manifests/Dockerfile").read_text(), json.dumps(project), pins)


def source_digest():
    digest = hashlib.sha256(steerbot().layout.name.encode())
    for package in _PACKAGES:
        for path in sorted((ROOT / package).rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(bytes(path.relative_to(ROOT)) + b"\0" + path.read_bytes())
    return digest.hexdigest()[:12]


def source_layer():
    layer = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=layer, mode="w") as archive:
        for package in _PACKAGES:
            target = f"{_SITE_PACKAGES}/{package}"
            copy = shutil.copytree(ROOT / package, Path(folder, package), ignore=shutil.ignore_patterns("__pycache__"))
            # The root is read-only in a pod, so each start would compile again.
            compileall.compile_dir(copy, ddir=f"/{target}", quiet=2, invalidation_mode=PycInvalidationMode.CHECKED_HASH)
            (copy / ".wh..wh..opq").touch()  # hides the files of the layer below
            archive.add(copy, target)
    return layer.getvalue()


def _add_file(archive, path, content):
    entry = tarfile.TarInfo(path)
    entry.size = len(content)
    archive.addfile(entry, io.BytesIO(content))


def _built(name, recipe, *inputs):
    key = hashlib.sha256("\0".join((recipe, *inputs)).encode()).hexdigest()[:12]
    layout = CACHE / "images" / f"{name}-{key}"
    if not layout.exists():
        with FileLock(CACHE / "images.lock"):
            if not layout.exists():
                _build(recipe, layout)
    return Image(layout)


def _build(recipe, layout):
    print(f"Building the image {layout.name}. This takes a few minutes, once.", file=sys.stderr)
    layout.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=layout.parent) as name:
        scratch, tag = Path(name), f"localhost/steerbot-test-{layout.name}"
        (scratch / "containers.conf").write_text(ENGINE_SETTINGS)
        (scratch / "Dockerfile").write_text(recipe)
        environment = os.environ | {"CONTAINERS_CONF": str(scratch / "containers.conf")}

        def podman(*words):
            subprocess.run(["podman", *words], env=environment, stdout=sys.stderr, check=True)

        if subprocess.run(["podman", "image", "exists", _DEBIAN]).returncode != 0:
            subprocess.run(["mmdebstrap", "--quiet", "--variant=minbase", "bookworm", scratch / "os.tar"], check=True)
            podman("import", "--quiet", f"--change=ENV=PATH={_DEBIAN_PATH}", scratch / "os.tar", _DEBIAN)
        options = ["--pull-never", "--network=host", f"--build-arg=BASE={_DEBIAN}", *_download_settings(scratch)]
        podman("build", *options, "--file", scratch / "Dockerfile", "--tag", tag, ROOT)
        podman("save", "--quiet", "--format=oci-dir", "--uncompressed", "--output", scratch / "layout", tag)
        (scratch / "layout").rename(layout)


def _download_settings(scratch):
    """Lends the build this machine's package index and certificates. They do not stay in the image."""
    settings = "[global]\ncert = /run/certificates.pem\n"
    if index := os.environ.get("PIP_INDEX_URL"):
        settings += f"index-url = {index}\n"
    (scratch / "pip.conf").write_text(settings)
    certificates = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
    return [f"--volume={scratch / 'pip.conf'}:/etc/pip.conf:ro", f"--volume={certificates}:/run/certificates.pem:ro"]
