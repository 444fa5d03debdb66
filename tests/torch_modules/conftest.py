import gc
import logging

import pytest


@pytest.fixture(autouse=True)
def _no_traces_of_tracing(monkeypatch):
    """PyTorch writes out each graph that it makes, if this logger has a handler, as in pytest."""
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "disabled", True)


@pytest.fixture(autouse=True, scope="module")
def _out_of_the_collectors_way():
    """What tracing imports would make every later collection in this process slow."""
    yield
    gc.collect()
    gc.freeze()
