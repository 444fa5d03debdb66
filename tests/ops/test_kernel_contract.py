"""What each op declares to the compiler is true, for every node that the gradient cases build."""

import types

import numpy as np
import pytest
from support.bfloat16 import BFLOAT16
from support.op_checks import fed, ints, run, sample
from support.op_gradient_cases import CASES, derivatives, with_weights

import graphspan as gs
from graphspan.graph.op import Op
from graphspan.ops.base.composite import trace_decomposition

CONTEXT = types.SimpleNamespace(xp=np)


def read_only(value):
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    return value


def check_nodes(nodes, values):
    for node in nodes:
        if node.type == "Const":
            values[node.outputs[0]] = node.get_attr("value")
        elif node.type != "Placeholder":
            outputs = check_node(node, [values[x] for x in node.inputs])
            values.update(zip(node.outputs, map(read_only, outputs), strict=True))
    return values


def check_node(node, inputs):
    """Run the node's kernel on read-only inputs in each way that it allows; return the outputs."""
    op, identical = node._op, np.testing.assert_array_equal
    if op.is_composite and type(op).kernel is Op.kernel:
        parts, results = trace_decomposition(op.decompose, [x.spec for x in node.inputs])
        stand_ins = [n.outputs[0] for n in results[0].graph.get_operations()[: len(inputs)]]
        values = check_nodes(parts, dict(zip(stand_ins, inputs, strict=True)))
        return [values[y] for y in results]
    kernel = op.bind(CONTEXT)
    result = kernel(*inputs)
    outputs = [result] if len(node.outputs) == 1 else list(result)
    for tensor, output in zip(node.outputs, outputs, strict=True):
        assert output.dtype == tensor.dtype.as_numpy_dtype, node
        assert tensor.shape.is_compatible_with(output.shape), node
    assert op.work(*inputs) >= 0
    assert min(op.cost([x.spec for x in node.inputs], [y.spec for y in node.outputs])) >= 0
    if type(op).result_shape is not Op.result_shape:
        out = np.empty(op.result_shape(*inputs), result.dtype)
        assert kernel(*inputs, out=out) is out, node
        identical(out, result, repr(node), strict=True)
        for x in inputs if op.in_place else ():
            if (x.shape, x.dtype) == (result.shape, result.dtype):
                out = np.array(x, order="C")
                kernel(*[out if other is x else other for other in inputs], out=out)
                identical(out, result, repr(node), strict=True)
    if op.constant_time and not op.follows_input and inputs[0].ndim and inputs[0].size:
        assert all(np.shares_memory(output, inputs[0]) for output in outputs), node
    return outputs


@pytest.mark.parametrize(
    "dtype", [np.float16, np.float32, pytest.param(BFLOAT16, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", CASES)
def test_kernels_keep_dtype_fill_out_work_in_place_and_copy_only_if_they_say_so(name, dtype):
    example = CASES[name]
    arrays = [x.astype(dtype) if x.dtype.kind == "f" else x for x in with_weights(example)]
    knowledge = example.knowledge[0 if dtype is np.float16 else -1]
    with fed(arrays, knowledge) as (inputs, feeds), np.errstate(all="ignore"):
        derivatives(example, inputs, feeds)
        # Column-major arrays and NumPy scalars are the less usual of the forms that kernels get.
        values = {x: read_only(np.array(value, order="F")[()]) for x, value in feeds.items()}
        check_nodes(gs.get_default_graph().get_operations(), values)


@pytest.mark.parametrize(
    ("build", "arrays"),
    [
        (gs.add, [sample(300, 1), sample(300)]),
        (gs.where_v2, [sample(300, 1) > 0, sample(300), sample()]),
        (gs.matmul, [sample(300, 1), sample(1, 300)]),
        (gs.matmul, [sample(30, 10, 1), sample(1, 300)]),
        (gs.fill, [ints([300, 300]), sample()]),
        (gs.broadcast_to, [sample(), ints([300, 300])]),
        (gs.tile, [sample(3), ints([30000])]),
        (gs.range, [ints(90000)]),
        (gs.linspace, [sample(), sample(), ints(90000)]),
        (gs.one_hot, [ints([0] * 300), ints(300)]),
        (gs.gather, [sample(1, 300), ints([0] * 300)]),
        (gs.gather_nd, [sample(1, 300), ints([[0]] * 300)]),
        (gs.scatter_nd, [ints([[0]]), sample(1), ints([90000])]),
        (gs.unsorted_segment_sum, [sample(1), ints([0]), ints(90000)]),
    ],
)
def test_an_op_that_makes_much_from_little_says_so(build, arrays):
    with fed(arrays, "nothing") as (inputs, feeds):
        node = build(*inputs).op
        *values, result = run([*node.inputs, node.outputs[0]], feeds)
        assert node._op.work(*values) >= result.size == 90000


def test_costs_count_multiply_adds_and_only_the_rows_that_are_gathered():
    def cost(tensor):
        return tensor.op._op.cost([x.spec for x in tensor.op.inputs], [tensor.spec])

    with gs.Graph().as_default():
        a, b = gs.placeholder(gs.float32, [7, 3, 2]), gs.placeholder(gs.float32, [3, 5])
        assert cost(gs.matmul(a, b, transpose_a=True)) == (2 * 7 * 2 * 3 * 5, 4 * (42 + 15 + 70))
        table = gs.placeholder(gs.float32, [10**6, 8])
        assert cost(gs.gather(table, [1, 2])).bytes_touched == 4 * (16 + 2 + 16)
