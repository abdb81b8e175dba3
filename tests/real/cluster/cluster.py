"""Starts, enters and ends a test cluster, and does to it what tests need. Every method blocks."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock

from tests.real.cluster import images, programs
from tests.real.cluster.enforcer import IGNORED

VARIABLE = "TEST_CLUSTER"  # names the folder of the cluster that a process is in
HOST = "10.77.0.1"  # where pods reach the servers of a test
LOOPBACK = "10.77.0.2"  # where they reach those that listen on 127.0.0.1
NODES = ("node1", "node2")
SHARED = programs.CACHE / "shared"

_MACHINES = Path(__file__).with_name("machines.sh")
_ISOLATED = ("unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc")
_PIPED = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}


class Cluster:
    def __init__(self, folder):
        self.folder = Path(folder)

    @property
    def is_shared(self):
        return self.folder == SHARED

    @property
    def is_up(self):
        with suppress(OSError, psutil.Error):
            return Path(self._holder().cwd()) == self.folder
        return False

    def start(self):
        """A shared cluster outlives this process. Any other is killed with it."""
        programs.install()
        images.plain()
        images.steerbot()
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(mode=0o711)
        tied = () if self.is_shared else ("setpriv", "--pdeathsig", "KILL")
        with (self.folder / "control.log").open("w") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            command = [*tied, *_ISOLATED, _MACHINES, "control"]
            holder = subprocess.Popen(command, cwd=self.folder, env=self._environment(), **options)
        (self.folder / "pid").write_text(str(holder.pid))
        while not (self.folder / "started").exists():
            if holder.poll() is not None:
                raise RuntimeError(f"The cluster did not start: {(self.folder / 'control.log').read_text()}")
            time.sleep(0.1)
        self._import(images.plain(), images.PLAIN, whole=True)
        self._import(images.pause(), images.PAUSE, whole=False)
        self.load()
        for node in NODES:
            self.kubectl("wait", "--for=create", "--for=condition=Ready", "--timeout=120s", f"node/{node}")

    def stop(self):
        if self.is_up:
            # The end of a namespace's first process waits for that of all the others.
            first = self._holder().children()
            for process in first:
                process.send_signal(signal.SIGKILL)
            psutil.wait_procs(first, timeout=60)
        shutil.rmtree(self.folder, ignore_errors=True)
        for group in (*Path("/sys/fs/cgroup").glob("*/k8s.io/*/"), *Path("/sys/fs/cgroup").glob("k8s.io/*/")):
            with suppress(OSError):  # one that holds a process is another cluster's
                group.rmdir()

    def run(self, *command, **options):
        """Runs a command in the cluster's network, with kubectl and helm at hand."""
        entering = ("nsenter", "--target", str(self._holder().pid), "--net")
        return subprocess.run([*entering, *command], env=self._environment(), **options)

    def kubectl(self, *words, input=None):
        return self._output("kubectl", *words, input=input)

    def helm(self, *words, input=None):
        return self._output("helm", *words, input=input)

    def apply(self, *objects):
        self.kubectl("apply", "--filename=-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def items(self, kind, namespace, *options):
        return json.loads(self.kubectl("get", kind, "--namespace", namespace, "--output=json", *options))["items"]

    @contextmanager
    def namespace(self, *, enforcing=True):
        """A new one that admits only restricted pods. Its network policies have effect if it is `enforcing`."""
        name = f"test-{uuid.uuid4().hex[:8]}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"} | ({} if enforcing else {IGNORED: "true"})
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        try:
            self.kubectl("wait", "--namespace", name, "--for=create", "serviceaccount/default")
            yield name
        finally:
            self.kubectl("delete", "namespace", name, "--wait=false", "--ignore-not-found")
            self.kubectl("delete", "pods", "--all", "--namespace", name, "--wait=false", "--grace-period=1")

    def load(self, tag=None):
        """Puts steerbot's image on the nodes with the source as it is now, and returns its name."""
        name = f"localhost/steerbot:{tag or images.source_digest()}"
        image = images.steerbot()
        base = f"localhost/base:{image.layout.name}"
        with FileLock(self.folder / "load.lock"):
            present = self._output(*self._ctr(NODES[-1]), "list", "--quiet").split()
            if base not in present:
                self._import(images.steerbot(), base, whole=True)
            if tag or name not in present:
                image.add_layer(images.source_layer())
                self._import(image, name, whole=False)
        return name

    def processes(self):
        """Those of its pods too."""
        return self._holder().children(recursive=True)

    def is_running(self, program):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                if process.cmdline()[:1] == [program]:
                    return True
        return False

    def kill_node(self, node):
        """As by a power cut: its connections fall silent, and Kubernetes takes about 50 s to notice."""
        if self.is_shared:
            raise RuntimeError("Others use the shared cluster. To kill a node: python -m tests.real.cluster run ...")
        self._machines("kill-node", node)

    def start_node(self, node):
        """Boots a killed node again, with its disk."""
        self._machines("start-node", node)

    def _machines(self, action, node):
        first = str(self._holder().children()[0].pid)
        entering = ("nsenter", "--target", first, "--mount", "--pid", "--uts", "--wd")
        self._output(*entering, _MACHINES, action, node.removeprefix("node"))

    def _import(self, image, name, *, whole):
        command = ("import", "-")
        importers = [subprocess.Popen([*self._ctr(node), *command], **_PIPED) for node in NODES]
        for importer in importers:
            with importer.stdin:
                image.write(name, importer.stdin, whole=whole)
        codes = [importer.wait() for importer in importers]
        if any(codes):
            raise RuntimeError(f"A node did not take the image {name}.")

    def _ctr(self, node):
        return ("ctr", "--address", self.folder / node / "containerd.sock", "--namespace=k8s.io", "images")

    def _output(self, *command, input=None):
        done = self.run(*command, input=input or "", capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(f"{' '.join(map(str, command))} failed: {done.stderr}{done.stdout}")
        return done.stdout

    def _holder(self):
        return psutil.Process(int((self.folder / "pid").read_text()))

    def _environment(self):
        direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        return direct | {
            VARIABLE: str(self.folder),
            "KUBECONFIG": str(self.folder / "kubeconfig"),
            "KUBECACHEDIR": str(self.folder / "kubectl"),
            "PATH": programs.search_path(),
            "PAUSE_IMAGE": images.PAUSE,
            "PYTHON": sys.executable,
        }
