import pytest
from support.needs import missing
from support.threaded_cluster import ThreadedCluster

from graphspan.native import library
from graphspan.session import session as session_module
from graphspan.worker import fifos
from graphspan.worker.executor import compiling, cutting, loops, running, sections
from graphspan.worker.fusion import warm_up


@pytest.fixture(autouse=True)
def _has_core():
    if library.core() is None:
        missing("the native core is not built")


@pytest.fixture
def ran(monkeypatch, fresh_graph, caplog):
    """The native loop of each run in this process. None is compiled, unless a test asks."""
    found, finish = [], running.LoopRun.finish

    def noted(self, run):
        found.append(self._loop)
        return finish(self, run)

    monkeypatch.setattr(running.LoopRun, "finish", noted)
    monkeypatch.setattr(loops.NativeLoop, "note_iterations", lambda self, count: None)
    monkeypatch.setattr(compiling, "_MIN_GAIN_S", 0)
    monkeypatch.setattr(warm_up, "_account", warm_up._Account())
    yield found
    assert not warm_up._account.is_broken
    assert not [own for own in caplog.get_records("call") if "lowering failed" in own.message]


@pytest.fixture
def sections_ran(monkeypatch, ran):
    """The program of each native run of a section. Every section is lowered at its first run."""
    found, run_once = [], sections._SectionRun.run_once

    def noted(self, *arguments):
        found.append(self._loop)
        return run_once(self, *arguments)

    monkeypatch.setattr(sections._SectionRun, "run_once", noted)
    monkeypatch.setattr(sections, "_MAX_RUNS", 1)
    monkeypatch.setattr(sections, "_TRIAL_RUNS", 1)
    monkeypatch.setattr(sections, "_is_quicker", lambda native_s, python_s: True)
    for cost in ("_ENTRY_S", "_LARGE_ENTRY_S", "_TENSOR_S"):
        monkeypatch.setattr(cutting, cost, 0)
    return found


@pytest.fixture
def threaded(monkeypatch, fresh_graph):
    """Three tasks in this process, which every session uses. A FIFO opens at its first tensor."""
    made = ThreadedCluster(3)
    monkeypatch.setattr(session_module, "connector", lambda target, config: made.connector())
    monkeypatch.setattr(fifos, "TENSORS_BEFORE_FIFO", 1)
    yield made
    made.stop()
