"""Constants that travel in parts, from the client's memory or from its files."""

import logging

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.clusters import WORKER0, WORKER1

import graphspan as gs
from graphspan.ops.io.external import external_constant
from graphspan.session.steps import constants, progress

VALUE = np.arange(300_007, dtype=np.float32)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(constants, "_PART_BYTES", 100_000)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "weights").write_bytes(b"abc" + VALUE.tobytes())
    return tmp_path / "weights"


def test_every_task_that_uses_a_constant_gets_all_of_it(cluster_session, path):
    words = np.array([b"%d" % index for index in range(30_000)], object).reshape(3, -1)
    sources = [external_constant(path, 3, gs.float32, VALUE.shape), VALUE[::-1], words]
    results = []
    for task in (WORKER0, WORKER1):
        tensors = list(map(gs.convert_to_tensor, sources))
        with gs.device(task):
            results += map(gs.identity, tensors)
    for result, expected in zip(
        cluster_session.run(results), [VALUE, VALUE[::-1], words] * 2, strict=True
    ):
        assert_array_equal(result, expected, strict=True)


def test_progress_is_logged_once(cluster_session, path, monkeypatch, caplog):
    monkeypatch.setattr(progress, "_MIN_SHOWN_BYTES", 1)
    weights = external_constant(path, 3, gs.float32, VALUE.shape)
    with caplog.at_level(logging.INFO, "graphspan"):
        cluster_session.run(weights + 1)
        assert len(caplog.records) == 10
        cluster_session.run(weights + 2)
        assert len(caplog.records) == 10


@pytest.mark.parametrize("spoil", [lambda p: p.unlink(), lambda p: p.write_bytes(b"other")])
def test_a_file_that_changed_is_an_error(fresh_graph, path, spoil):
    weights = external_constant(path, 3, gs.float32, VALUE.shape)
    spoil(path)
    with pytest.raises(gs.errors.DataLossError, match="import the model again"):
        gs.Session().run(weights + 1)


def test_a_short_file_is_refused_at_once(fresh_graph, path):
    with pytest.raises(ValueError, match="truncated"):
        external_constant(path, 4, gs.float32, VALUE.shape)
