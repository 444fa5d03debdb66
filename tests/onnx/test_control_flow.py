"""Branches, loops, sequences and recurrent ops, with dynamic dimensions."""

import numpy as np
import pytest
from support.onnx_models import assert_agrees, feeds_for, normal, run

import graphspan as gs

ONE = np.int64([1])

GROWING = """g (float[N] x, int64 limit, float most) => (float[M] y, float[K] sums) {
    go = Less(zero, most)
    y, sums = Loop(limit, go, x) <body = b (int64 i, bool c, float[P] v)
            => (bool on, float[Q] r, float s) {
        odd = Mod(i, two)
        is_odd = Cast<to = 9>(odd)
        r = If(is_odd) <then_branch = t () => (float[Q] a) { a = Concat<axis = 0>(v, x) },
                        else_branch = e () => (float[Q] m) { m = Mul(v, w) }>
        s = ReduceSumSquare<keepdims = 0>(r)
        on = Less(s, most)
    }>
}"""
GROWING_WEIGHTS = {"zero": np.float32(0), "two": np.int64(2), "w": np.float32([1.5])}


def test_a_loop_with_a_branch_a_growing_value_and_both_ways_to_stop(write):
    limits = [(0, 9), (1, 9), (9, 1e9), (99, 9), (9, 0)]
    inputs = [{"x": normal(3), "limit": n, "most": np.float32(most)} for n, most in limits]
    assert_agrees(write(GROWING, **GROWING_WEIGHTS), *inputs)


def assert_gradients_match_differences(path, inputs):
    model = gs.import_onnx(path, trainable=True)
    loss = gs.add_n([gs.reduce_sum(gs.sin(y * 0.1)) for y in model.outputs.values()])
    variables, feeds = list(model.variables.values()), feeds_for(model, inputs)
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        slopes = session.run(gs.gradients(loss, variables), feeds)
        for variable, slope in zip(variables, slopes, strict=True):
            value, step = session.run(variable), normal(*slope.shape, seed=9) * 1e-3
            above, below = (
                session.run(loss, {**feeds, variable.value(): value + s}) for s in (step, -step)
            )
            assert (slope * step).sum() == pytest.approx((above - below) / 2, rel=0.02, abs=2e-6)
    assert variables


def test_gradients_pass_through_loops_and_branches(write):
    inputs = {"x": normal(3), "limit": 4, "most": 1e9}
    assert_gradients_match_differences(write(GROWING, **GROWING_WEIGHTS), inputs)


def test_nested_loops_read_every_level_around_them(write):
    text = """g (float[N] x, int64 n) => (float[N] y, float[A, B, N] all) {
        y, all = Loop(n, "", x) <body = outer (int64 i, bool c, float[N] v)
                => (bool c2, float[N] r, float[B, N] rows) {
            c2 = Identity(c)
            r, rows = Loop(n, "", v) <body = inner (int64 j, bool d, float[N] u)
                    => (bool d2, float[N] s, float[N] row) {
                d2 = Identity(d)
                k = Add(i, j)
                f = Cast<to = 1>(k)
                row = Mul(x, f)
                s = Sum(u, row, v)
            }>
        }>
    }"""
    assert_agrees(write(text), {"x": normal(2), "n": 3}, {"x": normal(5), "n": 1})


def test_a_constant_condition_skips_the_branch_that_does_not_fit(write):
    text = """g (float[N, 3] x) => (y) {
        width = Shape<start = 1>(x)
        single = Equal(width, one)
        y = If(single) <then_branch = t () => (a) { a = Squeeze(x, one) },
                        else_branch = e () => (b) { b = Identity(x) }>
    }"""
    assert gs.import_onnx(write(text, one=ONE)).outputs["y"].shape.as_list() == [None, 3]


def test_rows_of_different_shapes_fail_the_step(write):
    text = """g (int64 n) => (y) {
        y = Loop(n, "") <body = b (i, c) => (c, r) { r = Range(zero, i, one) }>
    }"""
    with pytest.raises(gs.errors.InvalidArgumentError, match="each iteration must give one shape"):
        run(write(text, zero=np.int64(0), one=np.int64(1)), {"n": 3})


@pytest.mark.parametrize("axis", [0, 1])
def test_sequences_of_any_length_pass_through_loops(write, axis):
    text = f"""g (float[A, B] x, int64[N] sizes) => (float[C, D] y, float[E, F] z, int64 n) {{
        parts = SplitToSequence<axis = {axis}>(x, sizes)
        n = SequenceLength(parts)
        none = SequenceEmpty<dtype = 1>()
        doubled = Loop(n, "", none) <body = b (int64 i, bool c, seq(float) s)
                => (bool d, seq(float) t) {{
            d = Identity(c)
            part = SequenceAt(parts, i)
            twice = Concat<axis = {axis}>(part, part)
            t = SequenceInsert(s, twice)
        }}>
        fewer = SequenceErase(doubled, zero)
        more = SequenceInsert(fewer, x, last)
        y = ConcatFromSequence<axis = {axis}>(more)
        rows = SplitToSequence<keepdims = 0>(x)
        z = ConcatFromSequence<axis = 1, new_axis = 1>(rows)
    }}"""
    path = write(text, zero=np.int64(0), last=np.int64(-1))
    assert_agrees(
        path, {"x": normal(6, 6), "sizes": [1, 3, 2]}, {"x": normal(3, 3), "sizes": [2, 1]}
    )


def recurrent(write, op, gates, attributes=""):
    text = f"""g (float[T, N, 3] x, int32[N] lengths, float[2, N, 4] h) => (y, last) {{
        y, last = {op}<hidden_size = 4, direction = "bidirectional" {attributes}>
            (x, w, r, b, lengths, h)
    }}"""
    shapes = {"w": (2, gates * 4, 3), "r": (2, gates * 4, 4), "b": (2, gates * 8)}
    return write(text, **{key: normal(*shape, seed=len(shape)) for key, shape in shapes.items()})


def sequences(*lengths):
    count = len(lengths)
    return {"x": normal(5, count, 3), "lengths": np.int32(lengths), "h": normal(2, count, 4)}


@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("RNN", 1, ', activations = ["LeakyRelu", "Softsign"], activation_alpha = [0.3]'),
        ("GRU", 3, ""),
        ("GRU", 3, ", linear_before_reset = 1, clip = 0.7"),
        ("LSTM", 4, ""),
        ("LSTM", 4, ", input_forget = 1, clip = 0.7"),
    ],
)
def test_recurrent_ops_in_both_directions_over_uneven_lengths(write, op, gates, attributes):
    assert_agrees(recurrent(write, op, gates, attributes), sequences(5, 2, 3), sequences(1))


def test_a_recurrent_op_can_be_trained(write):
    assert_gradients_match_differences(recurrent(write, "LSTM", 4), sequences(5, 2))


def test_gradients_through_a_branch_in_a_function_in_a_loop_in_a_function(write):
    text = """g (double[N, 3] x) => (y) { y = own.repeat<slope = 0.25>(x, w, count) }
    <domain: "own", opset_import: ["": 18]>
    activate <alpha> (a) => (b) {
        total = ReduceSum<keepdims = 0>(a)
        less = Neg(total)
        positive = Greater(total, less)
        b = If(positive) <
            then_branch = yes () => (r) { r = Sin(a) },
            else_branch = no () => (s) { s = LeakyRelu<alpha: float = @alpha>(a) }>
    }
    <domain: "own", opset_import: ["": 18, "own": 1]>
    repeat <slope> (a, w, n) => (b) {
        b = Loop(n, "", a) <body = step (int64 i, bool on, v) => (still, next) {
            still = Identity(on)
            product = MatMul(v, w)
            next = own.activate<alpha: float = @slope>(product)
        }>
    }"""

    def expected(x, w):
        for _ in range(4):
            x = x @ w
            x = np.sin(x) if x.sum() > 0 else np.maximum(x, x / 4)
        return x.sum()

    w, direction = (np.float64(normal(3, 3, seed=seed)) for seed in (1, 2))
    model = gs.import_onnx(write(text, w=w, count=4), trainable=True)
    y = gs.reduce_sum(model.outputs["y"])
    slope = gs.reduce_sum(gs.gradients(y, model.variables["w"])[0] * direction)
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        for x in normal(2, 3), -normal(2, 3), normal(5, 3, seed=3):
            rise = expected(x, w + 1e-7 * direction) - expected(x, w - 1e-7 * direction)
            actual = session.run([y, slope], {model.inputs["x"]: x})
            np.testing.assert_allclose(actual, [expected(x, w), rise / 2e-7], 1e-5)
