"""Whole models, shaped as scikit-learn's exports are."""

import numpy as np
import onnx
import pytest
from support.clusters import WORKER0, WORKER1, partitions
from support.onnx_forests import forest, rows
from support.onnx_ml import ML, assert_same, model_of, strings
from support.onnx_models import build, feeds_for, normal, reference, save

import graphspan as gs
from graphspan.onnx import backend

PIPELINE = """g (float[N, 2] numbers, string[N] city)
=> (string[N] label, seq(map(string, float)) probabilities) {
    full = ai.onnx.ml.Imputer<imputed_value_floats = [1.0], replaced_value_float = nan>(numbers)
    scaled = ai.onnx.ml.Scaler<offset = [1.0, 2.0], scale = [0.5, 2.0]>(full)
    hot = ai.onnx.ml.OneHotEncoder<cats_strings = ["Oslo", "Zürich"]>(city)
    x = Concat<axis = 1>(scaled, hot)
    label, scores = ai.onnx.ml.LinearClassifier<
        classlabels_strings = ["no", "yes"], post_transform = "LOGISTIC", intercepts = [0.5, -0.5],
        coefficients = [1.0, 2.0, 3.0, -4.0, -1.0, -2.0, -3.0, 4.0]>(x)
    probabilities = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(scores)
}"""
INPUTS = {
    "numbers": np.float32([[0, np.nan], [3, 2], [1, 2]]),
    "city": strings("Zürich", "Lima", "Oslo"),
}


@pytest.fixture
def pipeline(tmp_path):
    model = build(PIPELINE)
    model.opset_import.append(onnx.helper.make_opsetid(ML, 1))
    return save(model, tmp_path / "pipeline.onnx")


def test_probabilities_are_a_matrix_with_labels(pipeline, fresh_graph):
    ((labels, maps),) = reference(pipeline, INPUTS)
    model = gs.import_onnx(pipeline)
    assert model.output_labels == {"probabilities": ("no", "yes")}
    assert model.outputs["probabilities"].shape.as_list() == [None, 2]
    with gs.Session() as session:
        results = session.run(model.outputs, feeds_for(model, INPUTS))
    assert results["label"].tolist() == [label.encode() for label in labels]
    assert_same(results["probabilities"], np.float32([[row["no"], row["yes"]] for row in maps]))


def test_the_backend_gives_maps_as_onnxruntime_does(pipeline):
    ((labels, maps),) = reference(pipeline, INPUTS)
    outputs = backend.run_model(onnx.load(pipeline), INPUTS)
    assert_same(outputs["label"], labels)
    assert outputs["probabilities"] == [pytest.approx(row, abs=1e-6) for row in maps]


def test_a_map_is_fed_as_its_keys_and_its_values(tmp_path, fresh_graph):
    proto = model_of("DictVectorizer", [{"a": np.float32(0)}], string_vocabulary=["a", "b", "c"])
    model = gs.import_onnx(save(proto, tmp_path / "model.onnx"))
    feeds = feeds_for(model, {"x0/keys": ["c", "?", "a"], "x0/values": [1, 2, 3]})
    with gs.Session() as session:
        assert session.run(model.outputs["y"], feeds).tolist() == [[3, 0, 1]]
        with pytest.raises(gs.errors.InvalidArgumentError):
            session.run(model.outputs["y"], feeds | {model.inputs["x0/values"]: [1]})


def test_a_sequence_is_fetched_as_its_elements(write):
    """A classifier with several outputs gives its probabilities so."""
    path = write("g (float[N] x) => (seq(float[N]) y) { n = Neg(x) y = SequenceConstruct(x, n) }")
    assert list(gs.import_onnx(path).outputs) == ["y/0", "y/1"]
    (elements,) = backend.run_model(onnx.load(path), [np.float32([2])])
    assert [element.tolist() for element in elements] == [[2], [-2]]


def test_gradients_pass_through_a_linear_model(tmp_path, fresh_graph):
    weights, x = normal(3), normal(2, 3)
    proto = model_of("LinearRegressor", [x], coefficients=weights)
    model = gs.import_onnx(save(proto, tmp_path / "model.onnx"))
    (slope,) = gs.gradients(model.outputs["y"], model.inputs["x0"])
    with gs.Session() as session:
        assert_same(session.run(slope, feeds_for(model, {"x0": x})), np.tile(weights, (2, 1)))


def test_models_run_across_tasks(cluster_session, pipeline, tmp_path):
    rng = np.random.default_rng(0)
    x, trees = rows(rng), forest(rng, "target", lambda tree: [0, 1])
    path = save(model_of("TreeEnsembleRegressor", [x], n_targets=2, **trees), tmp_path / "t.onnx")
    with gs.device(WORKER0):
        first = gs.import_onnx(path)
    with gs.device(WORKER1):
        second = gs.import_onnx(pipeline, input_map={"numbers": first.outputs["y"]})
    cities = np.resize(INPUTS["city"], len(x))
    label, feeds = second.outputs["label"], {first.inputs["x0"]: x, second.inputs["city"]: cities}
    assert len(partitions(cluster_session, label, feeds)) == 2
    ((numbers,),) = reference(path, {"x0": x})
    ((expected, _),) = reference(pipeline, {"numbers": numbers, "city": cities})
    assert cluster_session.run(label, feeds).tolist() == [text.encode() for text in expected]
