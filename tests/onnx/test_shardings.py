"""`import_onnx(shardings=...)`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import meshes
from support.memory import traced_memory
from support.onnx_models import build, feeds_for, normal, save

import graphspan as gs

MESH = meshes.mesh_of(m=3)
LAYERS = """m (float[n, 200] x) => (float[n, 100] y) {
    p = MatMul(x, up) h = Relu(p) q = MatMul(h, down)
    shift = Constant<value = float[1] {0.5}>()
    y = Add(q, shift)
}"""
WEIGHTS = {"up": normal(200, 301) / 14, "down": normal(301, 100, seed=1) / 17}


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("external", [False, True])
def test_weights_are_split_by_name_or_pattern(fresh_graph, tmp_path, trainable, external):
    path = save(build(LAYERS, **WEIGHTS), tmp_path / "m.onnx", save_as_external_data=external)
    shardings = {"*[pn]": MESH.split("m"), "up": MESH.split(None, "m"), "shift": MESH.split()}
    model, x = gs.import_onnx(path, trainable=trainable, shardings=shardings), normal(4, 200)
    with meshes.session() as session:
        session.run(gs.global_variables_initializer())
        y = session.run(model.outputs["y"], feeds := feeds_for(model, {"x": x}))
        plan = session.explain(model.outputs["y"], feeds)
    assert_allclose(y, np.maximum(x @ WEIGHTS["up"], 0) @ WEIGHTS["down"] + 0.5, atol=1e-4)
    assert [collective.kind for collective in plan.collectives] == ["all-reduce"]
    suffix = "" if trainable else "/sharded"
    assert plan.shardings[f"up{suffix}"] == MESH.split(None, "m")
    assert plan.shardings[f"down{suffix}"] == MESH.split("m")


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize(
    ("shardings", "error", "text"),
    [
        ({"dwon": MESH.split()}, ValueError, "'dwon', which matches no weight.*are 'down'"),
        ({"x": MESH.split()}, ValueError, "matches no weight"),
        ({"up": MESH.split(None, None, "m")}, ValueError, "weight 'up'.*names 3 axes"),
        ({"up": MESH}, TypeError, "expected a sharding"),
        (MESH.split(), TypeError, "must map names"),
    ],
)
def test_bad_shardings_are_refused(write, trainable, shardings, error, text):
    with pytest.raises(error, match=text):
        gs.import_onnx(write(LAYERS, **WEIGHTS), trainable=trainable, shardings=shardings)


def test_a_shared_variable_cannot_get_another_sharding(write):
    path = write(LAYERS, **WEIGHTS)
    with gs.variable_scope("tower", reuse=gs.AUTO_REUSE):
        gs.import_onnx(path, trainable=True)
        with pytest.raises(ValueError, match="same shardings"):
            gs.import_onnx(path, trainable=True, shardings={"up": MESH.split("m")})


@pytest.mark.parametrize(("trainable", "axes"), [(False, ["m"]), (True, [None, "m"])])
def test_the_client_never_holds_a_whole_weight(cluster, fresh_graph, tmp_path, trainable, axes):
    weight, x = np.tile(normal(6000, 8), 750), normal(1, 6000)
    text = "m (float[1, 6000] x) => (float[1, 6000] y) { y = MatMul(x, w) }"
    path = save(build(text, w=weight), tmp_path / "m.onnx", save_as_external_data=True)
    shardings = {"w": gs.Mesh({"m": 2}).split(*axes)}
    config = gs.ConfigProto(isolate_session_state=True)
    with traced_memory() as traced, gs.Session(cluster.target, config=config) as session:
        model = gs.import_onnx(path, trainable=trainable, shardings=shardings)
        session.run(gs.global_variables_initializer())
        y = session.run(model.outputs["y"], feeds := feeds_for(model, {"x": x}))
        loads = session.explain(model.outputs["y"], feeds).devices
    assert_allclose(y, x @ weight, atol=1e-2)
    assert traced.peak < 0.6 * weight.nbytes
    assert [load.weight_bytes for load in loads] == [weight.nbytes // 2] * 2
