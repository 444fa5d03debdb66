import collections

import pytest

from graphspan.worker.fusion import choosing, native, own_functions, tiles, warm_up


@pytest.fixture
def ran(monkeypatch, fresh_graph):
    """Makes small tensors take the paths of large ones, and counts the groups on each path.

    No loop is compiled, unless the test also uses `compiled`.
    """
    monkeypatch.setattr(tiles, "TILE_BYTES", 512)
    monkeypatch.setattr(tiles, "MIN_TILES", 4)
    monkeypatch.setattr(own_functions, "MIN_SIZE", 2000)
    monkeypatch.setattr(native, "_BLOCK_BYTES", 256)
    monkeypatch.setattr(choosing, "gain_s", lambda *sizes: 1.0)
    monkeypatch.setattr(warm_up, "_account", warm_up._Account())
    monkeypatch.setattr(warm_up.Candidate, "miss", lambda self: None)
    counts = collections.Counter()
    for kind in (tiles.Tiled, native.Native):

        def fill(self, values, kind=kind, original=kind.fill):
            counts[kind.__name__] += self.group.nodes != ()  # Not the check of one op.
            original(self, values)

        monkeypatch.setattr(kind, "fill", fill)
    yield counts
    assert not warm_up._account.is_broken


@pytest.fixture
def compiled(ran, monkeypatch):
    """Call it, and from then on each group gets its loop before it runs."""
    return lambda: monkeypatch.setattr(warm_up.Candidate, "miss", warm_up.Candidate.compile)


@pytest.fixture(params=["tiles", "loops"])
def either_path(request, compiled):
    if request.param == "loops":
        compiled()
