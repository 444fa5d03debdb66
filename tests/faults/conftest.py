from concurrent.futures import ThreadPoolExecutor

import pytest
from support.faults import HEARTBEAT_TIMEOUT_S, wait_until_whole

import graphspan as gs


@pytest.fixture(scope="package")
def _breakable():
    with gs.LocalCluster({"ps": 1, "worker": 2}, heartbeat_timeout_s=HEARTBEAT_TIMEOUT_S) as made:
        yield made


@pytest.fixture
def breakable(_breakable, fresh_graph):
    """A cluster whose processes a test may kill or freeze. It is whole, and has no variables."""
    wait_until_whole(_breakable.target)
    gs.Session.reset(_breakable.target)
    return _breakable


@pytest.fixture
def background():
    """Calls a function on another thread, and returns the future."""
    pool = ThreadPoolExecutor(32)
    yield pool.submit
    pool.shutdown(wait=False)
