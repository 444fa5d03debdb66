"""A mesh may have GPUs, also beside CPUs."""

import numpy as np
import pytest
from support import meshes
from support.op_checks import as_list, assert_same, sample
from support.split_cases import CASES

import graphspan as gs
from graphspan.graph.nest import flatten

MESH = gs.Mesh({"a": 3}, ["/cpu:1", "/gpu:0", "/cpu:0"])
ROWS = MESH.split("a")


def run(fetches, **graph_options):
    """The results, and the types of the ops that the GPU ran."""
    config = gs.ConfigProto(
        device_count={"CPU": 2, "GPU": 1}, graph_options=gs.GraphOptions(**graph_options)
    )
    options, metadata = gs.RunOptions(output_partition_graphs=True), gs.RunMetadata()
    with gs.Session(config=config) as session:
        session.run(gs.global_variables_initializer())
        results = session.run(fetches, options=options, run_metadata=metadata)
    nodes = (node for graph in metadata.partition_graphs for node in graph.node)
    return results, {node.op for node in nodes if "GPU" in node.device}


@pytest.mark.parametrize("name", [name for name in CASES if name != "dropout"])
def test_a_split_op_gives_the_cpus_result(gpu, name):
    build, array, axes = CASES[name]
    sharded = [as_list(build(meshes.split(array, MESH.split(*[None] * a, "a")))) for a in axes[:2]]
    with gs.device("/cpu:0"):
        plain = as_list(build(gs.constant(array)))
    (expected, *others), types = run(
        [plain, *sharded], optimizer_options=gs.OptimizerOptions(opt_level=-1)
    )
    assert types
    for results in others:
        for actual, want in zip(results, expected, strict=True):
            np.testing.assert_allclose(actual, want, 1e-9, 1e-9, strict=True)


def every_op_of_the_pass(rows, columns, whole, gpu_first):
    data = sample(9, 6, dtype=np.float32).round(1) // 0.5  # Sums of these are exact in bfloat16.
    x, at = rows(gs.Variable(data)), gs.Variable(4)
    table, other = (gs.Variable(data, sharding=rows(None)) for _ in range(2))
    some, others = (gs.boolean_mask(gs.Variable(data), data[:, 0] > -3) for _ in range(2))
    uneven = rows(some)
    row = gpu_first(gs.boolean_mask(gs.Variable(data), np.arange(9) == 4))
    filters = gs.constant(data[:2, :, None] // 4)
    convolved = gs.nn.conv1d(uneven[None], filters, 1, "SAME")
    return [
        columns(x),
        whole(x),
        x[1:] + x[:-1],
        gs.pad(x, [[1, 1], [1, 0]])[2:] + gs.pad(x, [[0, 0], [0, 1]]),
        columns(gs.reduce_sum(x, 0, keepdims=True)),
        [whole(y) for y in [gs.reduce_sum(x, 0), gs.reduce_sum(-x, 0)]],
        gs.gather(x, [8, 0, at]),
        gs.scatter_add(table, [0, at], data[:2]),
        other[at].assign(1),
        [
            uneven * others,
            uneven * rows(others),
            gs.shape(uneven),
            gs.losses.absolute_difference(uneven, others + 1),
        ],
        gs.gradients(gpu_first(some) * row, row, gpu_first(some)),
        gs.broadcast_to(row, [4, 6]),
        gs.roll(x, at, 0),
        [gs.gather(uneven, [1, 0]), gs.argmax(uneven), uneven + gs.gradients(uneven[0], uneven)[0]],
        gs.split(gs.concat([uneven, uneven], 0), 2),
        gs.pad(x, [[at, 1], [0, 0]]),
        gs.gradients(y := gs.pad(uneven, [[at, 1], [0, 0]], "EDGE")[::at], uneven, y),
        gs.reshape(uneven, [-1, 2]),
        gs.random.categorical(x, 2, seed=1),
        gs.gradients(y := gs.slice(uneven, [1, 0], [-1, -1]), uneven, y),
        [convolved, gs.gradients(convolved, filters, uneven[None, :, :1] // 4)],
    ]


def test_every_op_that_the_pass_makes_runs_on_it(gpu):
    def laid_out(sharding):
        return lambda x: sharding if x is None else meshes.split(x, sharding)

    gpu_first = gs.Mesh({"a": 2}, ["/gpu:0", "/cpu:1"]).split("a")
    shardings = ROWS, MESH.split(None, "a"), MESH.split(), gpu_first
    sharded = every_op_of_the_pass(*map(laid_out, shardings))
    with gs.device("/cpu:0"):
        plain = every_op_of_the_pass(*[lambda x: x] * 4)
    results, types = run([sharded, plain], enable_bfloat16_sendrecv=True)
    for actual, expected in zip(*map(flatten, results), strict=True):
        assert_same(actual, expected)
    assert meshes.PASS_OPS - types == set()
