"""Fixtures for all tests."""

import gc
import signal

import pytest
from support.threads import join_threads
from support.users_ops import users_ops  # noqa: F401

import graphspan as gs
from graphspan.ops.catalogue import load_all_ops

# A shell starts a background job with Ctrl-C ignored, and many tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# For the tests that go through every op.
load_all_ops()

# Only tests/worker/gpu, with runtimes of its own, uses a GPU.
gs.config.set_visible_devices([], "GPU")


def pytest_collection_finish():
    """Keep the suite's own objects from the collector, whose pauses would fall in timed tests."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _no_loop_is_compiling():
    """An earlier test's compilation would add to this one's memory, logs and counts of calls."""
    join_threads("graphspan-llvm")


@pytest.fixture(scope="session")
def cluster():
    """One real cluster for all tests that leave it healthy."""
    with gs.LocalCluster({"ps": 1, "worker": gs.JobSpec(tasks=2, cpu_devices=2)}) as started:
        yield started


@pytest.fixture
def fresh_graph():
    with gs.Graph().as_default() as graph:
        yield graph


@pytest.fixture(params=["auto", "tcp"])
def cluster_session(request, cluster, fresh_graph):
    """A session on `cluster` with private variables, once for each transport."""
    config = gs.ConfigProto(isolate_session_state=True, transport=request.param)
    with gs.Session(cluster.target, config=config) as session:
        yield session
