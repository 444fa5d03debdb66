import collections

import numpy as np
import pytest

from graphspan.worker.fusion import native, tiles


@pytest.fixture
def ran(monkeypatch, fresh_graph):
    """Makes small tensors take the paths of large ones, and counts the groups on each path."""
    monkeypatch.setattr(tiles, "TILE_BYTES", 512)
    monkeypatch.setattr(tiles, "MIN_TILES", 4)
    monkeypatch.setattr(native, "_TILE_BYTES", 256)
    monkeypatch.setattr(native, "_CALL_S", 1.0)
    for dtype in (np.float32, np.float64):
        native.loader_for(np.dtype(dtype)).load()
    counts = collections.Counter()
    for kind in (tiles.Tiled, native.Native):

        def fill(self, values, kind=kind, original=kind.fill):
            counts[kind.__name__] += 1
            original(self, values)

        monkeypatch.setattr(kind, "fill", fill)
    return counts
