"""Absolute paths work when the working directory has been deleted."""

import os
import sys

import numpy as np
import pytest

import graphspan as gs
from graphspan.cluster.launch.preflight import absolute_paths


@pytest.fixture(autouse=True)
def _deleted(tmp_path, fresh_graph):
    before = os.getcwd()
    (gone := tmp_path / "gone").mkdir()
    os.chdir(gone)
    gone.rmdir()
    yield
    os.chdir(before)


def test_training_saves_summarises_and_resumes(tmp_path):
    np.save(tmp_path / "ones.npy", np.ones(3, np.int64))
    ones = gs.load_npy(tmp_path / "ones.npy", gs.int64, shape=[3])
    step = gs.train.get_or_create_global_step().assign_add(gs.reduce_sum(ones))
    gs.summary.scalar("ones", ones[0])
    for expected in (3, 6):
        with gs.train.MonitoredTrainingSession(checkpoint_dir=tmp_path) as session:
            assert session.run(step) == expected
    assert gs.train.load_variable(tmp_path, "global_step") == 6
    assert list(tmp_path.glob("events.*"))


def test_a_save_to_a_relative_path_names_the_cause():
    variable = gs.Variable(1)
    with gs.Session() as session:
        session.run(variable.initializer)
        with pytest.raises(gs.errors.NotFoundError, match="working directory was deleted"):
            gs.train.Saver().save(session, "model")


def test_a_new_cluster_gets_the_rest_of_the_import_path():
    assert absolute_paths(["", sys.prefix, "lib"]) == [sys.prefix]
