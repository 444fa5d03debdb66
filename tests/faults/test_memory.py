"""Too little shared memory, and very large tensors."""

import resource
import shutil
import subprocess
import sys
import zlib

import numpy as np
import pytest
from support.clusters import PS, WORKER1
from support.faults import pid_of
from support.needs import missing

import graphspan as gs


def test_sockets_take_over_when_shared_memory_is_full(breakable, caplog):
    x = gs.placeholder(gs.float32, [])
    with gs.device(PS):
        sent = gs.fill([3 << 22], x) + 1
    with gs.device(WORKER1):
        total = gs.reduce_mean(sent)
    # Shared memory is a file, so this makes the system refuse it.
    pid, limit = pid_of(breakable, PS), resource.RLIMIT_FSIZE
    before = resource.prlimit(pid, limit, (32 << 20, resource.prlimit(pid, limit)[1]))
    try:
        with gs.Session(breakable.target) as session:
            for value in range(3):
                fetched, mean = session.run([sent, total], {x: value})
                assert (fetched == value + 1).all()
                assert mean == pytest.approx(value + 1)
    finally:
        resource.prlimit(pid, limit, before)
    assert caplog.text.count(f"{PS}: no shared memory") == 1
    assert pid_of(breakable, PS) == pid


SMALL_SHM = """
import numpy as np
import graphspan as gs
x = gs.placeholder(gs.uint8)
with gs.device("/job:worker/task:0"):
    y = x + 1
with gs.device("/job:worker/task:1"):
    z = y + 1
with gs.LocalCluster({"worker": 2}) as cluster, gs.Session(cluster.target) as session:
    assert (session.run(z, {x: np.ones(100 << 20, np.uint8)}) == 3).all()
"""


def test_a_small_dev_shm_limits_nothing():
    mount = "mount -t tmpfs -o size=64m none /dev/shm"
    private = ["unshare", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*private, mount]).returncode:
        missing("needs the right to make a mount namespace")
    subprocess.run(
        [*private, f'{mount} && exec "$0" -c "$1"', sys.executable, SMALL_SHM], check=True
    )


@pytest.mark.timeout(900)
@pytest.mark.parametrize("transport", ["auto", "tcp"])
@pytest.mark.parametrize("mib", [45, pytest.param(4608, marks=pytest.mark.slow)])
def test_a_large_tensor_is_fed_sent_and_fetched_unchanged(breakable, transport, mib):
    x = gs.placeholder(gs.uint8, [None])
    with gs.device(PS):
        first = x[1:]
    with gs.device(WORKER1):
        second = first[1:]
    # A period that is prime, so that no misplaced chunk goes unnoticed.
    block = np.random.default_rng(0).integers(0, 256, 1_000_003, np.uint8)
    value = np.resize(block, (mib << 20) + 2)
    checksum = zlib.crc32(value[2:])
    with gs.Session(breakable.target, config=gs.ConfigProto(transport=transport)) as session:
        fetched = session.run(second, {x: value})
    assert (fetched.size, zlib.crc32(fetched)) == (mib << 20, checksum)
