"""A test that takes `gpu` runs on the stand-in for CuPy, and again on hardware if there is any."""

import sys
import threading

import pytest
from support import fake_cupy
from support.fake_cupy import card, streams
from support.threads import join_threads

from graphspan.config.runtime import Runtime, runtime
from graphspan.worker.gpu.driver import discovery


@pytest.fixture
def new_runtime(fresh_graph, monkeypatch):
    monkeypatch.setattr(runtime, "__dict__", vars(Runtime()))


def _until_gpus_are_closed(value):
    """Yield to the test, and then wait for its sessions' threads to let go of their GPUs.

    Otherwise the next test could share one, with its memory and kernels, or count its last calls.
    """
    earlier = threading.enumerate()
    yield value
    join_threads("graphspan-session", "graphspan-gpu", "graphspan-nvrtc", besides=earlier)


@pytest.fixture
def stand_in(new_runtime, monkeypatch):
    """The host has two cards. Yields the stand-in's counts, and fails if it saw a race."""
    monkeypatch.setattr(discovery, "installed_gpus", lambda: ["GPU-aa11", "GPU-bb22"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    streams.counts.clear()
    streams.races.clear()
    yield from _until_gpus_are_closed(streams.counts)
    card.reset_libraries()
    assert streams.races == []
    assert streams.counts["stray_contexts"] == 0


@pytest.fixture(params=["stand-in", pytest.param("hardware", marks=pytest.mark.gpu)])
def gpu(request, new_runtime):
    """This process has at least one GPU."""
    if request.param == "stand-in":
        counts = request.getfixturevalue("stand_in")
        yield request.param
        assert counts["outside_any_limit"] == 0
    elif runtime.usable(runtime.gpus()):
        yield from _until_gpus_are_closed(request.param)
    else:
        pytest.skip("there is no GPU with CuPy")
