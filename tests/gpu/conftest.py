"""A test that takes `gpu` runs on the stand-in for CuPy, and again on hardware if there is any."""

import sys

import pytest
from support import fake_cupy
from support.fake_cupy import streams

from graphspan.config.runtime import Runtime, runtime
from graphspan.worker.gpu import discovery


@pytest.fixture
def new_runtime(fresh_graph, monkeypatch):
    monkeypatch.setattr(runtime, "__dict__", vars(Runtime()))


@pytest.fixture
def stand_in(new_runtime, monkeypatch):
    """The host has two cards. Yields the stand-in's counts, and fails if it saw a race."""
    monkeypatch.setattr(discovery, "installed_gpus", lambda: ["GPU-aa11", "GPU-bb22"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    streams.counts.clear()
    streams.races.clear()
    yield streams.counts
    assert streams.races == []


@pytest.fixture(params=["stand-in", pytest.param("hardware", marks=pytest.mark.gpu)])
def gpu(request, new_runtime):
    """This process has at least one GPU."""
    if request.param == "stand-in":
        counts = request.getfixturevalue("stand_in")
        yield request.param
        assert counts["outside_any_limit"] == 0
    elif runtime.usable(runtime.gpus()):
        yield request.param
    else:
        pytest.skip("there is no GPU with CuPy")
