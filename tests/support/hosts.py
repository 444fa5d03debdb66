"""Hosts on one machine. Each has its own network, processes, home, and /dev/shm.

They have no route out. Everything on a host dies with the process that holds its namespaces.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from support.needs import missing
from support.rays import ROOT, is_gone

from graphspan.cluster.launch.quiet import quiet_environment

_PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin:/sbin"])
_APART = ["unshare", "--net", "--mount", "--pid", "--ipc", "--fork", "--kill-child", "--mount-proc"]
# The host's first process. It reaps orphans, and ends when its input does.
_INIT = """
import signal, subprocess, sys
subprocess.run("mount -n -t tmpfs tmpfs /dev/shm && ip link set lo up", shell=True, check=True)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print("ready", flush=True)
sys.stdin.read()
"""


class Host:
    """Ends the test if it cannot be made. Hosts that get `link`ed are made `beside` the first."""

    def __init__(self, stack, beside=None):
        for tool in ("unshare", "nsenter", "ip"):
            if shutil.which(tool, path=_PATH) is None:
                missing(f"network namespaces need `{tool}`; install util-linux and iproute2")
        # Short, for the paths of Ray's sockets.
        self.folder = Path(tempfile.mkdtemp(prefix="h", dir="/tmp"))
        stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self.home = self.folder / "home"
        self.environment = quiet_environment(self.home)
        # With that one, Ray refuses a second node.
        for name in ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "GRAPHSPAN_TOKEN"):
            self.environment.pop(name, None)
        self.environment |= {"PATH": _PATH, "PYTHONPATH": ROOT, "TMPDIR": str(self.folder)}
        user = beside._enter("--user") if beside else ["unshare", "--map-root-user"]
        holder = subprocess.Popen(
            [*user, *_APART, sys.executable, "-S", "-c", _INIT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=self.environment,
        )
        stack.enter_context(holder)
        if (said := holder.stdout.readline()) != "ready\n":
            missing(f"cannot make network namespaces here: {said}{holder.stdout.read()}")
        [self._init] = psutil.Process(holder.pid).children()

    def _enter(self, *namespaces):
        return ["nsenter", f"--target={self._init.pid}", "--preserve-credentials", *namespaces]

    def link(self, address, other, other_address):
        """Join two hosts with a veth pair, in a /24 of their own."""
        ours, theirs = f"to{other._init.pid}", f"to{self._init.pid}"
        pair = f"link add {ours} type veth peer name {theirs} netns {other._init.pid}"
        made = self._ip(pair)
        if made.returncode != 0:
            missing(f"cannot make a veth pair here: {made.stderr}")
        for host, device, own in ((self, ours, address), (other, theirs, other_address)):
            host._ip(f"address add {own}/24 dev {device}").check_returncode()
            host._ip(f"link set {device} up").check_returncode()

    def _ip(self, arguments):
        command = [*self._enter("--user", "--net"), "ip", *arguments.split()]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True)

    def _inside(self, command):
        spaces = "--user", "--net", "--mount", "--pid", "--ipc", f"--wd={self.home}"
        return [*self._enter(*spaces), *map(str, command)]

    def start(self, *command, **streams):
        """Return the process of a command that runs until it ends, or the host does."""
        return subprocess.Popen(self._inside(command), env=self.environment, text=True, **streams)

    def crash(self):
        """End every process at once."""
        self._init.kill()

    def run(self, *command):
        """Return the output of a command that must succeed."""
        # Files, since a daemon that the command starts would keep a pipe open.
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
            status = self.start(*command, stdout=output, stderr=log).wait()
            output.seek(0), log.seek(0)
            assert status == 0, output.read() + log.read()
            return output.read()

    def processes(self):
        """The live ones, apart from the first."""
        return [process for process in self._init.children(recursive=True) if not is_gone(process)]

    def listening_ports(self):
        ports = set()
        for table in ("tcp", "tcp6"):
            path = Path(f"/proc/{self._init.pid}/net/{table}")
            rows = map(str.split, path.read_text().splitlines()[1:] if path.exists() else [])
            ports |= {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}
        return ports
