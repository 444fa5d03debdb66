"""Imported nodes are ordinary ones: scopes, gradients, bindings, functions and errors."""

import ml_dtypes
import numpy as np
import pytest
from support.clusters import PS, WORKER0, WORKER1, partitions
from support.onnx_models import assert_agrees, build, feeds_for, normal, run, save

import graphspan as gs

LAYER = """g (float[batch, 3] x) => (y) {
    ["/layer/MatMul"] p = MatMul(x, w)
    ["/layer/Norm"] n = BatchNormalization(p, scale, bias, mean, variance)
    ["odd name:0"] y = Mul(n, half)
}"""
WEIGHTS = {
    **{"w": normal(3, 2), "scale": normal(2), "bias": normal(2), "mean": normal(2)},
    **{"variance": np.float32([1, 2]), "half": np.float32(0.5)},
}
X = normal(4, 3)


def test_nodes_keep_their_names_under_the_current_scopes(write, fresh_graph):
    path = write(LAYER, **WEIGHTS)
    with gs.device(WORKER1), gs.name_scope("outer"):
        model, named = gs.import_onnx(path), gs.import_onnx(path, name="inner")
    assert fresh_graph.get_operation_by_name("outer/layer/MatMul").type == "MatMul"
    assert model.outputs["y"].name == "outer/odd_name_0:0"
    assert named.inputs["x"].name == "outer/inner/x:0"
    assert model.outputs["y"].shape.as_list() == [None, 2]
    assert model.input_dims == {"x": ("batch", 3)}
    assert {node.device for node in fresh_graph.get_operations()} == {WORKER1}
    assert model.variables == {}


def test_trainable_weights_are_variables_but_settings_and_statistics_are_not_trained(write):
    path = write(LAYER, **WEIGHTS)
    with gs.device(gs.train.replica_device_setter(1)):
        placed = gs.import_onnx(path, trainable=True, name="placed")
    assert {variable.device for variable in placed.variables.values()} == {PS}
    with gs.Graph().as_default(), gs.Session() as session:
        model = gs.import_onnx(path, trainable=True)
        assert list(model.variables) == ["w", "scale", "bias", "mean", "variance"]
        assert [v.op.name for v in gs.trainable_variables()] == ["w", "scale", "bias"]
        session.run(gs.global_variables_initializer())
        y, feeds = model.outputs["y"], feeds_for(model, {"x": X})
        np.testing.assert_allclose(session.run(y, feeds), run(path, {"x": X})[0][0], 1e-5)
        slope = session.run(gs.gradients(y, model.variables["w"])[0], feeds)
    expected = np.outer(X.sum(0), 0.5 * WEIGHTS["scale"] / np.sqrt(WEIGHTS["variance"] + 1e-5))
    np.testing.assert_allclose(slope, expected, 1e-5)


def test_settings_and_statistics_are_known_behind_copies_and_calls(write):
    text = """g (float[N, 2, 1, 1] x) => (y) {
        shared = Identity(variance)
        wide = Cast<to = 1>(scales)
        normed = own.norm(x, gain, mean, shared)
        y = Resize(normed, "", wide)
    }
    <domain: "own", opset_import: ["": 18]>
    norm (x, g, m, v) => (y) { y = BatchNormalization(x, g, g, m, v) }"""
    ones = dict.fromkeys(["gain", "mean", "variance"], np.float32([1, 1]))
    model = gs.import_onnx(write(text, scales=np.float16([1, 1, 2, 2]), **ones), trainable=True)
    assert list(model.variables) == ["gain", "mean", "variance"]
    assert gs.trainable_variables() == [model.variables["gain"]]


def test_the_declared_dimensions_of_outputs(write):
    model = gs.import_onnx(
        write("g (float[N, 2] x) => (float[N, 2] y, z) { y = Neg(x) z = Abs(x) }")
    )
    assert model.output_dims == {"y": ("N", 2), "z": None}


def test_input_map_binds_tensors_and_checks_them(write):
    path, given = write(LAYER, **WEIGHTS), gs.placeholder(gs.float32)
    model = gs.import_onnx(path, input_map={"x": given * 2})
    assert model.outputs["y"].shape.as_list() == [None, 2]
    with gs.Session() as session:
        result = session.run(model.outputs["y"], {given: X})
        np.testing.assert_allclose(result, run(path, {"x": X * 2})[0][0], 1e-5)
    fixed = gs.constant(X)
    assert gs.import_onnx(path, input_map={"x": fixed}).inputs == {"x": fixed}
    with pytest.raises(ValueError, match="names 'z', but the model's inputs are 'x'"):
        gs.import_onnx(path, input_map={"z": given})
    for wrong in (gs.zeros([4, 5]), gs.zeros([4, 3], gs.int32)):
        with pytest.raises(ValueError, match=r"input 'x' is float32\[\?, 3\], but"):
            gs.import_onnx(path, input_map={"x": wrong})


def test_a_model_runs_across_tasks_with_weights_from_the_client(cluster_session, tmp_path):
    weight, x = normal(128, 128), normal(2, 128)
    text = "g (float[N, 128] x) => (y) { p = MatMul(x, w) y = Asinh(p) }"
    path = save(build(text, w=weight), tmp_path / "model.onnx", save_as_external_data=True)
    with gs.device(WORKER0):
        first = gs.import_onnx(path)
    with gs.device(WORKER1):
        second = gs.import_onnx(path, input_map={"x": first.outputs["y"]})
    y, feeds = second.outputs["y"], feeds_for(first, {"x": x})
    assert len(partitions(cluster_session, y, feeds)) == 2
    expected = np.arcsinh(np.arcsinh(x @ weight) @ weight)
    np.testing.assert_allclose(cluster_session.run(y, feeds), expected, 1e-4, 1e-4)


FUNCTIONS = """g (float[N] x) => (y) {
    a = own.Scaled<factor = 3.0>(x)
    b = own.Scaled(x)
    y = Add(a, b)
}
<domain: "own", opset_import: ["": 18, "own": 1]>
Scaled <factor: float = 2.0> (x) => (y) {
    k = Constant<value_float: float = @factor>()
    e = own.Grown(x)
    y = Mul(e, k)
}
<domain: "own", opset_import: ["": 18]>
Grown (x) => (y) { y = Exp(x) }"""


@pytest.mark.parametrize(("inlining", "exponentials"), [(False, 2), (True, 1)])
def test_optimisation_crosses_functions_only_if_they_are_inlined(write, inlining, exponentials):
    model, config = gs.import_onnx(write(FUNCTIONS)), gs.ConfigProto()
    config.graph_options.optimizer_options.do_function_inlining = inlining
    y, feeds = model.outputs["y"], feeds_for(model, {"x": X[0]})
    with gs.Session(config=config) as session:
        np.testing.assert_allclose(session.run(y, feeds), 5 * np.exp(X[0]), 1e-6)
        [nodes] = partitions(session, y, feeds).values()
    assert [node.op for node in nodes].count("Exp") == exponentials


def test_all_unsupported_ops_are_reported_at_once_and_nothing_is_added(write, fresh_graph):
    path = write("""g (float[N] x, bool c) => (y) {
        [one] a = own.Magic(x)
        [two] b = own.Magic(a)
        [narrow] h = Cast<to = 17>(b)
        [early] e = Gelu(b)
        f = own.Known(b)
        y = If(c) <then_branch = t () => (r) { [deep] r = own.Other(f) },
                   else_branch = e () => (r) { r = Neg(f) }>
    }
    <domain: "own", opset_import: ["": 18]>
    Known (x) => (y) { [inner] y = NoSuchOp(x) }""")
    with pytest.raises(ValueError, match="unsupported ops") as caught:
        gs.import_onnx(path)
    assert str(caught.value).splitlines()[1:-1] == [
        "  Cast (to float8e4m3fn): 1 node, 'narrow'",
        "  Gelu (not in opset 18): 1 node, 'early'",
        "  NoSuchOp: 1 node, 'inner' in function Known",
        "  own.Magic: 2 nodes, such as 'one'",
        "  own.Other: 1 node, 'deep'",
    ]
    assert fresh_graph.get_operations() == []


@pytest.mark.parametrize(
    ("body", "opset", "problem"),
    [
        ("[bad] y = MatMul(x, x)", 18, "MatMul node 'bad'.*inner dimensions"),
        ("[bad] y = Add(x, z)", 18, "Add node 'bad': it reads 'z'"),
        ("[bad] y = Add(x)", 18, "Add node 'bad': the op cannot take 1 inputs"),
        ("[bad] y = Concat(x, x)", 18, "Concat node 'bad': it lacks the attribute 'axis'"),
        ("z = Neg(y) y = Neg(z)", 18, "it reads"),
        ("y = Neg(x)", 999, "opset 999.*upgrade onnx"),
        ("y = Add(x, x)", 6, "version_converter"),
        ("y = Optional<type = float>()", 18, "output 'y' is not a tensor"),
    ],
)
def test_an_invalid_model_is_refused_with_the_node(write, body, opset, problem):
    with pytest.raises(ValueError, match=problem):
        gs.import_onnx(write(f"g (float[2, 3] x) => (y) {{ {body} }}", opset))


def test_a_function_that_calls_itself_is_refused(write):
    text = """g (float x) => (y) { y = own.F(x) }
    <domain: "own", opset_import: ["own": 1]> F (x) => (y) { y = own.F(x) }"""
    with pytest.raises(ValueError, match="calls itself"):
        gs.import_onnx(write(text))


def test_nodes_out_of_order_and_stale_shapes_are_tolerated(write):
    text = "g (float[N, 3] x) => (y) <float[1, 3] a> { y = Shape(a) a = Relu(x) }"
    assert run(write(text), {"x": X})[0][0].tolist() == [4, 3]


def test_narrow_weights_can_be_widened_but_not_computed_with(write):
    floats = np.array([1.5, 2], ml_dtypes.float8_e4m3fn)
    weights = {"h": floats, "q": np.array([-8, 7], ml_dtypes.int4)}
    text = "g (float s) => (y, z) { y = Cast<to = 1>(h) z = DequantizeLinear(q, s) }"
    [[y, z]] = run(write(text, 21, **weights), {"s": 0.5})
    assert (y.tolist(), z.tolist()) == ([1.5, 2], [-4, 3.5])
    with pytest.raises(ValueError, match="cannot compute with float8e4m3fn"):
        gs.import_onnx(write("g () => (y) { y = Add(h, h) }", **weights))


def test_shapes_stay_known_through_shape_arithmetic(write):
    text = """g (float[N, T, 8] x) => (y, z) {
        front = Shape<end = 2>(x)
        wanted = Concat<axis = 0>(front, heads)
        y = Reshape(x, wanted)
        z = Reshape(y, merged)
    }"""
    path = write(text, heads=np.int64([2, 4]), merged=np.int64([0, 0, -1]))
    shapes = [y.shape.as_list() for y in gs.import_onnx(path).outputs.values()]
    assert shapes == [[None, None, 2, 4], [None, None, 8]]
    assert_agrees(path, {"x": normal(3, 5, 8)}, {"x": normal(1, 1, 8)})


@pytest.mark.parametrize(("dtype", "declared"), [(np.float32, "float"), (np.float16, "float16")])
def test_a_convolutional_net_with_batch_norm_learns(write, dtype, declared):
    text = f"""g ({declared}[N, 2, H, W] x) => (y) {{
        a = Conv<pads = [1, 1, 1, 1]>(x, filters)
        b = BatchNormalization(a, scale, bias, mean, variance)
        c = Relu(b)
        d = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
        e = GlobalAveragePool(d)
        f = Flatten(e)
        y = Gemm<transB = 1>(f, w)
    }}"""
    weights = dict.fromkeys(["scale", "bias", "mean", "variance"], np.ones(4, dtype))
    path = write(text, filters=dtype(normal(4, 2, 3, 3)), w=dtype(normal(3, 4)), **weights)
    model = gs.import_onnx(path, trainable=True)
    logits, feeds = model.outputs["y"], feeds_for(model, {"x": normal(3, 2, 6, 6)})
    losses = gs.nn.sparse_softmax_cross_entropy_with_logits(labels=[0, 1, 2], logits=logits)
    step = gs.train.MomentumOptimizer(0.01, 0.9).minimize(gs.reduce_mean(losses))
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        history = [session.run([losses, step], feeds)[0].mean() for _ in range(40)]
        assert history[-1] < history[0] / 2
        assert session.run(model.variables["mean"]).tolist() == [1] * 4
