"""The two examples, as a user runs them, against NumPy in one process."""

import subprocess
import sys

import nbformat
import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose
from support.kernels import started_kernel
from support.manual import ROOT

import graphspan as gs


@pytest.fixture
def jobs(monkeypatch):
    """Holds both algorithms in plain NumPy."""
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.iterative import jobs

    return jobs


def test_the_kmeans_notebook_finds_the_centres_that_numpy_finds(jobs, tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "kmeans.ipynb", 4)
    nbformat.validate(notebook)
    *cells, last = code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code)
    with started_kernel() as kernel:
        shown = {kind for cell in cells for kind in kernel.run(cell.source).shown}
        kernel.run(f"np.savez({str(tmp_path / 'seen')!r}, data=np.load(path), centres=centres)")
        kernel.run(last.source)
    assert {"text/html", "image/png"} <= shown
    with np.load(tmp_path / "seen.npz") as seen:
        data, centres = seen["data"], seen["centres"]
    assert_allclose(centres, jobs.lloyd(data, data[:8], 30), atol=1e-9, strict=True)


def test_the_heat_solver_agrees_with_numpy_and_saves_a_picture(jobs, tmp_path):
    options = ["--size", "64", "--steps", "101", "--workers", "3", "--plate", "plate.npy"]
    command = [sys.executable, ROOT / "examples" / "heat.py", *options]
    subprocess.run(command, cwd=tmp_path, check=True)
    expected = jobs.diffuse(jobs.heat.initial_plate(64, 64), 101)
    assert_allclose(np.load(tmp_path / "plate.npy"), expected, atol=1e-10, strict=True)
    assert len(np.unique(imread(tmp_path / "heat.png")[..., 0])) > 100


def test_only_rows_travel_between_the_strips(jobs, cluster, fresh_graph):
    _, solve = jobs.heat.build(200, 50, 2, 10)
    with gs.Session(cluster.target) as session:
        sizes = [transfer.wire_bytes or 0 for transfer in session.explain(solve).transfers]
    assert sorted(sizes)[-2:] == [50 * 8, 50 * 8]


@pytest.mark.parametrize("job", ["k-means", "heat"])
def test_the_benchmarks_peers_compute_the_same(jobs, job):
    halves = [jobs.HALVES[job](index) for index in range(2)]
    up, down = (half.message() for half in halves)
    for _ in range(3):
        up, down = halves[0].step(down), halves[1].step(up)
    for half, expected in zip(halves, jobs.expected(job, 3), strict=True):
        assert_allclose(half.result(), expected, atol=0.05 if job == "k-means" else 1e-10)


def test_kmeans_exchanges_only_its_totals(jobs, cluster, fresh_graph):
    from benchmarks.iterative import on_graphspan

    _, step = on_graphspan.build("k-means", gs.constant(3))
    with gs.Session(cluster.target) as session:
        moved = [(c.kind, c.wire_bytes) for c in session.explain(step).collectives]
    assert moved == [("all-reduce", 2 * jobs.CENTRES * (jobs.FEATURES + 1) * 4)]
