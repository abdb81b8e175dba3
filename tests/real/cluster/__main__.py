"""python -m tests.real.cluster ACTION

run COMMAND...     starts a cluster, runs the command in its network, and removes the cluster
up                 starts the shared cluster, which stays
enter COMMAND...   runs the command in the shared cluster's network
load [TAG]         puts the source on the shared cluster's nodes as an image, and prints its name
down               removes the shared cluster
"""

import signal
import sys
import tempfile

from tests.real.cluster.cluster import SHARED, Cluster


def run_in_new_cluster(command):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    cluster = Cluster(tempfile.mkdtemp(prefix="cluster-"))
    try:
        cluster.start()
        return cluster.run(*command).returncode
    finally:
        cluster.stop()


def main(arguments):
    shared = Cluster(SHARED)
    match arguments:
        case ["run", *command] if command:
            return run_in_new_cluster(command)
        case ["up"]:
            return None if shared.is_up else shared.start()
        case ["down"]:
            return shared.stop()
        case ["enter" | "load", *_] if not shared.is_up:
            return "The shared cluster is not up. Run: python -m tests.real.cluster up"
        case ["enter", *command] if command:
            return shared.run(*command).returncode
        case ["load", *tag] if len(tag) < 2:
            return print(shared.load(*tag))
        case _:
            return __doc__


sys.exit(main(sys.argv[1:]))
