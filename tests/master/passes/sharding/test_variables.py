"""Sharded variables: updates, checkpoints, and what is refused."""

import itertools
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import meshes
from support.op_checks import sample

import graphspan as gs
from graphspan.checkpoint import manifest, shards

GRID = meshes.mesh_of(a=3, b=2)
SHARDINGS = [
    GRID.split(),
    GRID.split("a"),
    GRID.split("b", "a"),
    meshes.mesh_of(c=6).split(None, "c"),
]
X = sample(7, 4)
UPDATES = {
    "assign": lambda v, at: v.assign(v * 2),
    "add": lambda v, at: v.assign_add(gs.py_func(lambda: X, [], gs.float64)),
    "slice": lambda v, at: v[1:-1, 1:].assign(v[2:, :-1] + v[:-2, 1:]),
    "strides": lambda v, at: v[::-2, None, 1].assign([[1], [2], [3], [4]]),
    "row": lambda v, at: v[5].assign(9),
    "fed-row": lambda v, at: v[at].assign([1, 2, 3, 4]),
    "fed-slice": lambda v, at: v[at - 3 :, ::-1].assign([1, 2, 3, 4]),
    "scatter": lambda v, at: gs.scatter_update(v, [6, 0, 6], X[:3]),
    "scatter-one": lambda v, at: gs.scatter_add(v, at, X[0]),
    "scatter-scalar": lambda v, at: gs.scatter_mul(v, [[1, 1], [4, 6]], 2),
    "scatter-nd": lambda v, at: gs.scatter_nd_sub(v, [[0, 3], [6, 0], [0, 3]], [1.0, 2.0, 3.0]),
}


@pytest.mark.parametrize("sharding", SHARDINGS, ids=str)
@pytest.mark.parametrize("name", UPDATES)
def test_an_update_does_what_it_does_unsharded(name, sharding):
    at, variables = (
        gs.placeholder(gs.int32, []),
        [gs.Variable(X, sharding=sharding), gs.Variable(X)],
    )
    with meshes.session() as session:
        session.run(gs.global_variables_initializer())
        assert_array_equal(*session.run([UPDATES[name](v, at) for v in variables], {at: 4}))
        assert_array_equal(*session.run(variables))


@pytest.mark.parametrize(
    "update",
    [
        lambda v: gs.scatter_add(v, [0, 7], X[:2]),
        lambda v: v.assign(gs.py_func(lambda: np.ones((8, 4)), [], gs.float64)),
        lambda v: v.assign_add(gs.placeholder_with_default(np.ones((8, 4)), None)),
        lambda v: gs.assign(v, np.ones(3), validate_shape=False),
        lambda v: v[1:].assign(np.ones((5, 4))),
    ],
)
def test_a_bad_update_changes_no_part(update):
    v = gs.Variable(X, sharding=GRID.split("a"))
    with meshes.session() as session:
        session.run(v.initializer)
        with pytest.raises(gs.errors.InvalidArgumentError, match=r"created at: .*test_variables"):
            session.run(update(v))
        assert_array_equal(session.run(v), X)


def test_it_is_uninitialised_until_its_initializer_runs_and_can_initialise_another():
    v = gs.Variable(X, sharding=GRID.split("a"), name="v")
    w = gs.Variable(v + 1, sharding=GRID.split(None, "b"), name="w")
    with meshes.session() as session:
        assert session.run(gs.report_uninitialized_variables()).tolist() == [b"v", b"w"]
        with pytest.raises(
            gs.errors.FailedPreconditionError, match=r"created at: .*test_variables"
        ):
            session.run(v)
        session.run(gs.global_variables_initializer())
        assert session.run(gs.report_uninitialized_variables()).size == 0
        assert_array_equal(session.run(w), X + 1)


@pytest.mark.parametrize(
    "initial",
    [
        gs.zeros,
        gs.ones,
        gs.random_normal,
        lambda shape: np.ones(shape),
        gs.glorot_uniform_initializer(1),
    ],
)
def test_each_device_makes_only_its_part(initial):
    v = gs.Variable(initial([600, 100]), sharding=GRID.split("a", "b"))
    with meshes.session() as session:
        plan = session.explain(v.initializer)
    assert all((transfer.wire_bytes or 0) < 100 for transfer in plan.transfers)
    assert max(plan.predicted_peak_bytes.values()) < 0.7 * 600 * 100 * v.dtype.size


@pytest.mark.parametrize(
    ("shape", "sharding", "dtype", "tolerance"),
    [
        ((40, 40), GRID.split("a", "b"), gs.float32, 1e-5),
        ((50, 9), GRID.split("a"), gs.float64, 1e-13),
        ((9, 50), GRID.split("b"), gs.float16, 2e-3),
        ((4, 2), SHARDINGS[3], gs.float32, 1e-6),
        ((5, 4), SHARDINGS[3].mesh.split("c"), gs.float32, 1e-6),
        ((2, 2, 700, 8), GRID.split(None, None, "b"), gs.float32, 1e-6),
    ],
    ids=str,
)
def test_an_orthogonal_matrix_is_the_unsharded_one_made_in_parts(shape, sharding, dtype, tolerance):
    initial = gs.orthogonal_initializer(2.0, seed=3)
    v, plain = (gs.Variable(initial(shape, dtype), sharding=own) for own in (sharding, None))
    options, metadata = gs.RunOptions(output_partition_graphs=True), gs.RunMetadata()
    with meshes.session() as session:
        session.run(plain.initializer)
        session.run(v.initializer, options=options, run_metadata=metadata)
        assert_allclose(*session.run([v, plain]), atol=tolerance, rtol=0, strict=True)
        assert "all-gather" not in meshes.kinds(session.explain(v.initializer))
    types = {node.op for graph in metadata.partition_graphs for node in graph.node}
    assert "_RepeatDraws" in types
    assert "RandomStandardNormal" not in types


def test_an_orthogonal_matrix_and_the_draws_after_it_keep_their_released_values():
    gs.set_random_seed(1)
    matrix, later = gs.orthogonal_initializer()([3, 2]), gs.random_uniform([])
    with gs.Session() as session:
        matrix, later = session.run([matrix, later])
    assert_allclose([*matrix[0], later], [0.74666679, -0.29473045, 0.06797278], 1e-6)


def test_a_sharded_variable_of_strings_takes_a_scatter():
    v = gs.Variable(["a", "b", "c", "d"], sharding=SHARDINGS[3].mesh.split("c"))
    with meshes.session() as session:
        session.run(v.initializer)
        session.run(gs.scatter_update(v, [3, 0], ["x", "y"]))
        assert session.run(gs.gather(v, [0, 2, 3])).tolist() == [b"y", b"c", b"x"]


def test_synchronous_replicas_refuse_one_as_they_are_built():
    v, step = gs.Variable(X, sharding=GRID.split("a"), name="v"), gs.train.create_global_step()
    optimizer = gs.train.SyncReplicasOptimizer(gs.train.GradientDescentOptimizer(0.1), 2)
    with pytest.raises(ValueError, match=r"sharded variable 'v:0'; .*split the batch"):
        optimizer.minimize(gs.reduce_sum(v), step)


@pytest.mark.parametrize(
    ("before", "after"),
    list(itertools.product([None, *SHARDINGS[1:]], [None, *SHARDINGS])),
    ids=str,
)
def test_a_checkpoint_restores_onto_any_mesh_or_none(tmp_path, before, after):
    def model(sharding, scale):
        copies = sharding and sharding.mesh.split()
        return [
            gs.Variable(X * scale, sharding=sharding),
            gs.Variable(scale, sharding=copies),
            gs.Variable(scale),
        ]

    with gs.Graph().as_default(), meshes.session() as session:
        session.run(gs.variables_initializer(model(before, 2)))
        path = gs.train.Saver().save(session, tmp_path / "model")
    assert_array_equal(gs.train.load_variable(path, "Variable"), 2 * X)
    variables = model(after, 0)
    with meshes.session() as session:
        gs.train.Saver().restore(session, path)
        # The sum needs every device's copy of the scalar.
        product = gs.shard(gs.ones([6], gs.int32), SHARDINGS[3].mesh.split("c")) * variables[1]
        matrix, _, scalar, total = session.run([*variables, gs.reduce_sum(product)])
    assert_array_equal(matrix, 2 * X)
    assert (scalar, total) == (2, 12)


def test_no_step_sees_half_of_anothers_update():
    v = gs.Variable(np.zeros(6), sharding=meshes.mesh_of(a=2).split("a"))
    entered, release = threading.Event(), threading.Event()

    def wait():
        entered.set()
        release.wait()
        return 1.0

    first = v[:3].assign([1, 1, 1])
    with gs.control_dependencies([first]):
        second = v[3:].assign(gs.py_func(wait, [], gs.float64))
    with meshes.session() as session:
        session.run(v.initializer)
        session.run(v)
        update = session.submit(second)
        assert entered.wait(60)
        with pytest.raises(gs.errors.DeadlineExceededError):
            session.run(v, options=gs.RunOptions(timeout_in_ms=50))
        read = session.submit(v)
        release.set()
        assert_array_equal([update.result(), read.result()], 1)


@pytest.mark.parametrize("before", [None, meshes.mesh_of(c=3).split("c")], ids=str)
def test_restoring_onto_other_columns_reads_a_block_at_a_time(tmp_path, monkeypatch, before):
    array, sizes, original = sample(60, 50), [], shards.ShardReader._read_bytes

    def read_bytes(self, file, extent, start, end):
        sizes.append(end - start)
        return original(self, file, extent, start, end)

    for module in (manifest, shards):
        monkeypatch.setattr(module, "BLOCK_BYTES", 2048)
    with gs.Graph().as_default(), meshes.session() as session:
        session.run(gs.Variable(array, sharding=before).initializer)
        path = gs.train.Saver().save(session, tmp_path / "model")
    monkeypatch.setattr(shards.ShardReader, "_read_bytes", read_bytes)
    v = gs.Variable(gs.zeros_like(array), sharding=GRID.split(None, "b"))
    with meshes.session() as session:
        gs.train.Saver().restore(session, path)
        assert_array_equal(session.run(v), array)
    assert max(sizes) == 2048
