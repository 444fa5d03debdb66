"""Idle arithmetic goes, and no bit of a result changes with it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphspan as gs
from graphspan.ops.array.casting import Cast
from graphspan.ops.base.core import emit

SPECIAL = np.array([[0.0, -0.0, 1.5], [np.nan, np.inf, -np.inf]], np.float32)
WHOLE = np.array([[0, -3, 2**62 + 1]], np.int64)
PLUMBING = {"_Feed", "_Fetch", "Identity"}

IDLE = {
    "x * 1": (SPECIAL, lambda x: x * 1),
    "1 * x": (SPECIAL, lambda x: 1 * x),
    "x / 1": (SPECIAL, lambda x: x / 1),
    "x ** 1": (SPECIAL, lambda x: x**1),
    "x - 0": (SPECIAL, lambda x: x - 0.0),
    "x + -0": (SPECIAL, lambda x: x + -0.0),
    "integer 0 + x": (WHOLE, lambda x: 0 + x),
    "four negations": (SPECIAL, lambda x: -gs.negative(-gs.negative(x))),
    "not not": (SPECIAL > 0, lambda x: ~~x),
    "there and back": (SPECIAL, lambda x: gs.cast(gs.cast(x, gs.float64), gs.float32)),
    "cast to itself": (SPECIAL, lambda x: emit(Cast(gs.float32), x)),
    "axes in order": (SPECIAL, lambda x: gs.transpose(x, [0, -1])),
    "reversed twice": (SPECIAL, lambda x: gs.transpose(gs.transpose(x))),
    "inverse axes": (SPECIAL[None], lambda x: gs.transpose(gs.transpose(x, [1, 2, 0]), [2, 0, 1])),
}
NOT_IDLE = {
    "x + 0": (SPECIAL, lambda x: x + 0.0),
    "x - -0": (SPECIAL, lambda x: x - -0.0),
    "0 - x": (SPECIAL, lambda x: 0.0 - x),
    "x * 0": (SPECIAL, lambda x: x * 0),
    "1 / x": (SPECIAL, lambda x: 1 / x),
    "1 ** x": (SPECIAL, lambda x: 1**x),
    "ones that broadcast": (SPECIAL, lambda x: x * gs.ones([1, 1, 1])),
    "three negations": (SPECIAL, lambda x: -gs.negative(-x)),
    "through a narrower float": (SPECIAL / 7, lambda x: gs.to_float(gs.cast(x, gs.float16))),
    "through a float": (WHOLE, lambda x: gs.to_int64(gs.to_double(x))),
    "through an integer": (SPECIAL[:1], lambda x: gs.to_float(gs.to_int64(x))),
    "rotated twice": (SPECIAL[None], lambda x: gs.transpose(gs.transpose(x, [1, 2, 0]), [1, 2, 0])),
}


@pytest.mark.parametrize("case", [*IDLE, *NOT_IDLE])
def test_only_idle_arithmetic_goes_and_every_bit_stays(run, case):
    value, build = (IDLE | NOT_IDLE)[case]
    x = gs.placeholder(value.dtype, value.shape)
    y = build(x)
    plain, simple = (run(y, {x: value}, passes=passes) for passes in ([], ["arithmetic"]))
    assert {node.op for node in plain.nodes} - PLUMBING
    assert ({node.op for node in simple.nodes} <= PLUMBING) == (case in IDLE)
    assert simple.result.shape == plain.result.shape
    assert simple.result.tobytes() == plain.result.tobytes()
    assert not np.shares_memory(simple.result, value)


@pytest.mark.parametrize("flip_b", [False, True])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_transposes_go_into_matmul(run, batch, flip_b):
    value = np.random.default_rng(0).normal(size=(*batch, 3, 3))
    x = gs.placeholder(gs.float64, [None] * value.ndim)
    swapped = gs.transpose(x, [0, 2, 1] if batch else None)
    step = run(gs.matmul(swapped, swapped, transpose_b=flip_b), {x: value})
    assert step.count("Transpose") == 0
    assert_allclose(step.result, value.mT @ (value if flip_b else value.mT))


@pytest.mark.parametrize("claimed", [[2, 2, 2], None])
def test_a_transpose_of_the_batch_axis_stays_before_matmul(run, claimed):
    value = np.arange(8.0).reshape(2, 2, 2)
    x = gs.placeholder(gs.float64, claimed)
    assert_allclose(run(gs.transpose(x) @ x, {x: value}).result, value.T @ value)


def test_inverse_transposes_still_refuse_the_wrong_rank(run):
    x = gs.placeholder(gs.float32)
    with pytest.raises(gs.errors.InvalidArgumentError, match="must list each"):
        run(gs.transpose(gs.transpose(x, [1, 0]), [1, 0]), {x: [1, 2]})


def test_a_fed_one_is_not_neutral(run):
    x, one = gs.placeholder(gs.float32, []), gs.constant(1.0)
    assert run(x * one, {x: 3, one: 2}).result == 6


def test_a_bypassed_node_stays_for_its_other_users(run):
    x = gs.placeholder(gs.float32, [])
    inner = -x
    step = run([-inner, gs.square(inner) * inner], {x: 3})
    assert (step.result, step.count("Neg")) == ([3, -27], 1)


def test_work_on_another_device_stays_there(run):
    x = gs.placeholder(gs.float32, [])
    with gs.device("/cpu:1"):
        inner, one = -x, gs.constant(1.0)
    step = run(-inner * one, {x: 3})
    assert [step.count(op) for op in ("Neg", "Mul", "_Send")] == [2, 1, 2]


def test_the_controls_of_bypassed_nodes_still_come_first(run):
    x = gs.placeholder(gs.float32, [])
    with gs.control_dependencies([gs.sin(x, name="a")]):
        inner = -x
    with gs.control_dependencies([gs.cos(x, name="b")]):
        one = gs.constant(1.0)
    step = run([gs.negative(inner, name="y"), gs.multiply(x, one, name="z")], {x: 3})
    assert step.count("Neg") == step.count("Mul") == 0
    assert (step.controls("y"), step.controls("z")) == (["a"], ["b"])


def test_a_variable_times_one_is_still_a_snapshot(run):
    v = gs.Variable(np.zeros(100_000, np.float32))
    before = v * 1
    with gs.control_dependencies([before]):
        update = v.assign_add(gs.ones([100_000]))
    step = run(gs.reduce_max(update - before))
    assert (step.result, step.count("Mul")) == (1, 0)
