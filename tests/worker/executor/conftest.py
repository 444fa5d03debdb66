import pytest
from support.needs import missing

from graphspan.native import library
from graphspan.worker.executor import compiling, loops, running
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
