from concurrent.futures import ThreadPoolExecutor

import pytest
from support.faults import HEARTBEAT_TIMEOUT_S, use_route, wait_until_whole

import graphspan as gs


@pytest.fixture(scope="package")
def _breakable():
    with gs.LocalCluster({"ps": 1, "worker": 2}, heartbeat_timeout_s=HEARTBEAT_TIMEOUT_S) as made:
        yield made


@pytest.fixture(params=["master", pytest.param("leased", marks=pytest.mark.slow)])
def route(request, monkeypatch):
    """Every step goes through the master, or every step that can is leased."""
    use_route(monkeypatch, request.param)
    return request.param


@pytest.fixture
def breakable(_breakable, fresh_graph, route):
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
