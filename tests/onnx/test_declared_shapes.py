"""What a model declares of its values may be stale, so no result depends on it."""

import numpy as np
import pytest
from support.onnx_models import feeds_for, normal, run

import graphspan as gs

X = normal(1, 2, 3)
BOUNDS = {"start": np.int64([0]), "stop": np.int64([1]), "last": np.int64([-1])}
CUT = "Slice(m, start, stop, last)"
# In each, `m` is `x` squeezed, and is declared as a vector.
STALE = {
    "value_info": f"g (float[N, 2, 3] x) => (y) <float[L] m> {{ m = Squeeze(x) y = {CUT} }}",
    "output": f"g (float[N, 2, 3] x) => (float[L] y, float[L] m) {{ m = Squeeze(x) y = {CUT} }}",
    "branch": f"""g (float[N, 2, 3] x) => (y) {{
        s = ReduceSum<keepdims = 0>(x) c = Equal(s, s)
        m = If(c) <then_branch = t () => (float[L] a) {{ a = Squeeze(x) }},
                   else_branch = e () => (float[L] b) {{ b = Squeeze(x) }}>
        y = {CUT}
    }}""",
    "loop": f"""g (float[N, 2, 3] x) => (y) {{
        first = Squeeze(x)
        y = Loop(stop, "", first) <body = b (int64 i, bool c, float[L] m) => (bool on, float[L] n)
            {{ on = Identity(c) n = {CUT} }}>
    }}""",
    "function": f"""g (float[N, 2, 3] x) => (y) {{ y = own.F(x, start, stop, last) }}
    <domain: "own", opset_import: ["": 18]>
    F (x, start, stop, last) => (y) <float[L] m> {{ m = Squeeze(x) y = {CUT} }}""",
}


@pytest.mark.parametrize("place", STALE)
def test_a_stale_rank_does_not_move_the_last_axis(write, place):
    [outputs] = run(write(STALE[place], **BOUNDS), {"x": X})
    np.testing.assert_array_equal(outputs[0], X[0, :, :1], strict=True)


def test_one_import_serves_each_rank_that_a_step_brings(write):
    text = """g (float[] x) => (y, z) <float[A, B] m> {
        m = Relu(x) y = Unsqueeze(m, axes) z = MatMul(m, w)
    }"""
    w, inputs = normal(3, 4), [normal(3), normal(2, 3), normal(2, 1, 2, 3)]
    results = run(write(text, axes=np.int64([-1, 0]), w=w), *({"x": x} for x in inputs))
    for x, (y, z) in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(y, x.clip(0)[None, ..., None], strict=True)
        np.testing.assert_allclose(z, x.clip(0) @ w, 1e-5, strict=True)


def test_gradients_pass_through_an_op_on_an_unknown_rank(write):
    text = "g (float[] x) => (y) { u = Unsqueeze(x, axes) y = MatMul(u, w) }"
    model = gs.import_onnx(write(text, axes=np.int64([-2, 0]), w=normal(3, 4)), trainable=True)
    slopes = gs.gradients(model.outputs["y"], [model.inputs["x"], model.variables["w"]])
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        dx, dw = session.run(slopes, feeds_for(model, {"x": X[0]}))
    np.testing.assert_allclose(dx, np.ones((2, 4)) @ normal(3, 4).T, 1e-5)
    np.testing.assert_allclose(dw, X[0].T @ np.ones((2, 4)), 1e-5)


def test_an_output_has_the_rank_that_the_declarations_agree_on_and_each_step_checks_it(write):
    text = "g (float[N, 2, 3] x) => (float[A, B] y) <float[A, B] m> { m = Squeeze(x) y = Neg(m) }"
    model = gs.import_onnx(write(text))
    y = model.outputs["y"]
    assert y.shape.as_list() == [None, None]
    with gs.Session() as session:
        np.testing.assert_array_equal(session.run(y, feeds_for(model, {"x": X})), -X[0])
        with pytest.raises(gs.errors.InvalidArgumentError, match="y/as_declared"):
            session.run(y, feeds_for(model, {"x": normal(2, 2, 3)}))


def test_a_rank_that_an_op_cannot_take_fails_the_step(write):
    path = write("g (float[] x) => (y) { y = EyeLike(x) }")
    assert run(path, {"x": X[0]})[0][0].tolist() == [[1, 0, 0], [0, 1, 0]]
    with pytest.raises(gs.errors.InvalidArgumentError, match="EyeLike"):
        run(path, {"x": X})


@pytest.mark.parametrize(("row", "empty"), [("2, 3", (0, 2, 3)), ("7", (0, 0, 0))])
def test_declared_rows_shape_only_the_stack_of_a_loop_that_never_ran(write, row, empty):
    text = f"""g (float[H, W] x, int64 n) => (y) {{
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool on, float[{row}] row)
            {{ on = Identity(c) row = Neg(x) }}>
    }}"""
    [never], [twice] = run(write(text), {"x": X[0], "n": 0}, {"x": normal(4, 5), "n": 2})
    assert never.shape == empty
    np.testing.assert_array_equal(twice, [-normal(4, 5)] * 2)


def test_a_node_that_no_rank_suits_is_refused_after_a_bounded_search(write):
    text = """g (float[] x, float[] w, float[] b, float[] s) => (y) {
        y, t = CausalConvWithState(x, w, b, s)
    }"""
    with pytest.raises(ValueError, match=r"CausalConvWithState.*declare the shapes"):
        gs.import_onnx(write(text, 27))
