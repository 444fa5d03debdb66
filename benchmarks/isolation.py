"""Linux namespaces that give a trial its own loopback, its own /dev/shm, and no other network.

A TensorFlow server has no authentication, and listens on every interface whatever address it is
given. Ray Compiled Graph leaves semaphores in /dev/shm. Every system is isolated in the same way.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

import psutil

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1
# Holds the identity of the network namespace that `isolated` made.
_OWN_NETWORK = "GRAPHSPAN_BENCHMARK_NETWORK"


def isolated(command: list[str]) -> list[str]:
    """Return a command that becomes `command`, with the same pid, in new namespaces."""
    unshare = ["unshare", "--map-root-user", "--net", "--mount"]
    return [*unshare, sys.executable, "-c", f"import {__name__} as m; m.enter()", *command]


def enter() -> None:
    """Set up the namespaces that `isolated` made, and run the command in this process's place."""
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    subprocess.run(["mount", "--no-mtab", "-t", "tmpfs", "tmpfs", "/dev/shm"], check=True)
    os.environ[_OWN_NETWORK] = os.readlink("/proc/self/ns/net")
    os.execvp(sys.argv[1], sys.argv[1:])


def limit_loopback(rate: str) -> None:
    """Hold `lo` to a rate such as "1gbit". Raises RuntimeError outside `isolated`."""
    own = os.environ.get(_OWN_NETWORK)
    if own is None or own != os.readlink("/proc/self/ns/net"):
        raise RuntimeError(
            "this trial slows the loopback interface, so it needs a network of its own. Run "
            "`python -m benchmarks` where `unshare --map-root-user --net --mount true` succeeds."
        )
    tc = shutil.which("tc") or shutil.which("tc", path="/usr/sbin:/sbin")
    if tc is None:
        raise RuntimeError("this trial needs `tc`; install iproute2")
    bucket = ["tbf", "rate", rate, "burst", "512kb", "latency", "100ms"]
    subprocess.run([tc, "qdisc", "add", "dev", "lo", "root", *bucket], check=True)


def can_isolate() -> bool:
    try:
        return subprocess.run(isolated(["true"]), capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def has_only_loopback() -> bool:
    """Return whether no interface but loopback has an address."""
    return not any(
        address.family in (socket.AF_INET, socket.AF_INET6)
        for interface, addresses in psutil.net_if_addrs().items()
        if interface != "lo"
        for address in addresses
    )
