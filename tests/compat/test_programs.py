"""Programs in the style of the well-known TensorFlow 1 ones learn, with only the import changed."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.threads import join_threads

import graphspan as gs


def program(name):
    return runpy.run_path(str(Path(__file__).parent / "programs" / f"{name}.py"))


@pytest.mark.parametrize("where", ["here", "cluster"])
def test_towers_learn_from_files_through_queues(request, where, tmp_path, monkeypatch):
    target = request.getfixturevalue("cluster").target if where == "cluster" else ""
    monkeypatch.chdir(tmp_path)
    rng, colours = np.random.default_rng(0), np.array([*np.eye(3), [1, 1, 0]]) * 150
    for name in "ab":
        labels = rng.integers(4, size=50)
        images = colours[labels, :, None] + rng.uniform(0, 100, (50, 3, 64))
        np.c_[labels, images.reshape(50, -1)].astype(np.uint8).tofile(name)
    losses = program("towers")["train"](["a", "b"], str(tmp_path / "logs"), target)
    join_threads("graphspan-queue")
    assert losses[0] > 0.7 and np.mean(losses[-5:]) < 0.2
    assert gs.train.latest_checkpoint(tmp_path / "logs").endswith("model.ckpt-25")


@pytest.mark.parametrize("unrolled", [False, True])
def test_a_recurrent_classifier_learns(fresh_graph, unrolled):
    assert program("sequences")["train"](unrolled) > 0.95


def test_two_actors_learn_one_policy(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHSPAN_TARGET", cluster.target)
    work = program("actor_critic")["work"]

    def client(task):
        with gs.Graph().as_default(), gs.container("actors"):
            return work(task, str(tmp_path))

    try:
        with ThreadPoolExecutor(2) as pool:
            rewards = list(pool.map(client, range(2)))
    finally:
        gs.Session.reset(cluster.target, ["actors"])
    assert min(np.mean(own[:3]) for own in rewards) < 0.8
    assert min(np.mean(own[-5:]) for own in rewards) > 0.85
