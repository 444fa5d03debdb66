"""A running Ray of two nodes on loopback, as an operator would have started it."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

import graphspan as gs
from graphspan.cluster.launch.quiet import quiet_environment

ROOT = str(Path(gs.__file__).absolute().parents[1])

# Starts the nodes, and then answers each line of input with what is free on each, and what waits.
_OWNER = """
import json, logging, os, sys
import ray
from ray._private.state import available_resources_per_node
from ray.cluster_utils import Cluster

cluster = Cluster()
common = {"num_cpus": 3, "num_gpus": 0, "object_store_memory": 80 << 20, "include_dashboard": False}
os.environ["NODE"] = "head"
cluster.add_node(resources={"head": 1}, **common)
os.environ["NODE"] = "other"
cluster.add_node(resources={"ssd": 1}, **common)
ray.init(cluster.address, logging_level=logging.ERROR, log_to_driver=False)
replies = open(int(sys.argv[1]), "w", buffering=1)
print(json.dumps(cluster.address), file=replies)
for _ in sys.stdin:
    free = list(available_resources_per_node().values())
    groups = ray.util.placement_group_table().values()
    pending = [b for own in groups if own["state"] == "PENDING" for b in own["bundles"].values()]
    print(json.dumps([free, pending]), file=replies)
"""


class RunningRay:
    """Each node has 3 CPUs, and its name in the variable NODE. Only "other" has an "ssd"."""

    def __init__(self, stack):
        # Short, for the paths of Ray's sockets.
        folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        environment = quiet_environment(folder / "home")
        environment |= {"RAY_AUTH_TOKEN": secrets.token_hex(16), "PYTHONPATH": ROOT}
        environment["RAY_TMPDIR"] = str(folder)
        # What a process needs to join it.
        self.variables = {k: v for k, v in environment.items() if k.startswith("RAY_")}
        ours, theirs = os.pipe()
        self._replies = stack.enter_context(open(ours))  # noqa: SIM115
        with open(theirs, "w"):
            self._owner = subprocess.Popen(
                [sys.executable, "-c", _OWNER, str(theirs)],
                stdin=subprocess.PIPE,
                bufsize=0,
                pass_fds=[theirs],
                cwd=folder / "home",
                env=environment,
            )
        stack.enter_context(self._owner)
        stack.callback(kill_family, self._owner.pid)
        self.address = json.loads(self._replies.readline())

    def free(self, resource):
        """How much of a resource nobody has reserved."""
        return sum(node.get(resource, 0) for node in self._ask()[0])

    def pending(self):
        """The bundles that wait for resources, which is the demand that an autoscaler sees."""
        return self._ask()[1]

    def _ask(self):
        self._owner.stdin.write(b"\n")
        return json.loads(self._replies.readline())


def kill_family(pid):
    """End a process that the test started, and all that it has started."""
    with contextlib.suppress(psutil.NoSuchProcess):
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def node_of(pid):
    """The name of the node whose raylet started this process."""
    return psutil.Process(pid).parent().environ()["NODE"]
