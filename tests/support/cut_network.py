"""Masters and workers on hosts of their own, whose links can be cut without a word to either end.

Each host is a network namespace. The test's thread moves to another, which routes between them.
Run as a program, this is one host's process.
"""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.needs import missing

from graphspan.cluster.spec.jobs import task_specs
from graphspan.wire.address import Address
from graphspan.wire.auth.token import load_or_create_token

_CLONE_NEWNET = 0x40000000
_TASKS = task_specs({"ps": 1, "worker": 2}, 1)
_HOSTS = ["master", *(task.name for task in _TASKS)]
_MASTER = Address("10.77.0.2", 7000)


def _ip(*commands, host=None):
    enter = ["nsenter", f"--net=/proc/{host.pid}/ns/net"] if host else []
    subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Network:
    target = str(_MASTER)

    def __init__(self, heartbeat_timeout_s, stack):
        self.heartbeat_timeout_s = heartbeat_timeout_s
        load_or_create_token()
        with open("/proc/sys/net/ipv4/ip_forward", "w") as setting:
            setting.write("1")
        paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        self._hosts = {}
        for name in _HOSTS:
            command = ["unshare", "--net", sys.executable, "-P", __file__, name]
            command.append(str(heartbeat_timeout_s))
            host = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
            )
            self._hosts[name] = stack.enter_context(host)
            stack.callback(host.kill)
        for n, host in enumerate(self._hosts.values()):
            assert host.stdout.readline()
            _ip(
                f"link add name port{n} type veth peer name eth0 netns {host.pid}",
                f"address add 10.77.{n}.1/24 dev port{n}",
                f"link set port{n} up",
            )
            _ip(
                f"address add 10.77.{n}.2/24 dev eth0",
                "link set eth0 up",
                "link set lo up",
                f"route add default via 10.77.{n}.1",
                host=host,
            )
            os.write(host.stdin.fileno(), b"\n")

    @contextlib.contextmanager
    def cut(self, name, *others):
        """Drop every packet between one host and some others, or all other hosts."""
        one = f"10.77.{_HOSTS.index(name)}.2"
        rest = [f"10.77.{_HOSTS.index(other)}.2" for other in others] or ["10.77.0.0/16"]
        pairs = [pair for other in rest for pair in ((one, other), (other, one))]
        rules = [f"from {a} to {b} iif port{n} blackhole" for a, b in pairs for n in range(4)]
        _ip(*(f"rule add {rule}" for rule in rules))
        try:
            yield
        finally:
            _ip(*(f"rule del {rule}" for rule in rules))

    @contextlib.contextmanager
    def cut_client(self, name="master"):
        """Drop every packet from one host to the test."""
        rule = f"to 10.77.{_HOSTS.index(name)}.1 blackhole"
        _ip(f"rule add {rule}", host=self._hosts[name])
        try:
            yield
        finally:
            _ip(f"rule del {rule}", host=self._hosts[name])


@contextlib.contextmanager
def network(heartbeat_timeout_s):
    """Until the block ends, this thread and those that it starts can reach nothing else."""
    libc = ctypes.CDLL(None)
    with contextlib.ExitStack() as stack:
        if not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
            missing("needs iproute2 and util-linux")
        home = stack.enter_context(open("/proc/thread-self/ns/net"))
        if libc.unshare(_CLONE_NEWNET):
            missing("needs the right to make network namespaces")
        stack.callback(libc.setns, home.fileno(), _CLONE_NEWNET)
        yield Network(heartbeat_timeout_s, stack)


def _serve(name, heartbeat_timeout_s):
    from graphspan.cluster.servers import WorkerServer, serve_master

    print("in its namespace", flush=True)
    sys.stdin.readline()
    token, n = load_or_create_token(), _HOSTS.index(name)
    setting = {"heartbeat_timeout_s": heartbeat_timeout_s}
    if name == "master":
        serve_master(_MASTER, token, _TASKS, **setting)
    else:
        WorkerServer(_TASKS[n - 1], f"10.77.{n}.2", _MASTER, token, allow_py_func=True, **setting)
    sys.stdin.read()


if __name__ == "__main__":
    _serve(sys.argv[1], float(sys.argv[2]))
