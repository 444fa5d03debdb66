"""`import_tensorflow`, on files that TensorFlow wrote."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from support.tensorflow_graphs import DATA, alternating, check_outputs, results_of, tasks_used

import graphspan as gs

MODELS = ["cnn", "lstm", "v1", "frozen_lstm.pb", "loop.pb", "loop.pbtxt", "vocabulary"]
TASKS = [f"/job:worker/task:{task}" for task in range(2)]


@pytest.fixture
def session(fresh_graph):
    with gs.Session() as session:
        yield session


@pytest.fixture
def remote(cluster, fresh_graph):
    with gs.Session(cluster.target, config=gs.ConfigProto(isolate_session_state=True)) as session:
        yield session


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_tensorflows_outputs(name, session):
    model = gs.import_tensorflow(DATA / name)
    assert not model.variables
    check_outputs(session, model, DATA / name)


@pytest.mark.parametrize("name", MODELS[:5])
def test_a_model_gives_them_on_two_workers(name, remote):
    with gs.device(alternating(5)):
        model = gs.import_tensorflow(DATA / name, trainable=name == "v1")
    remote.run(gs.global_variables_initializer())
    check_outputs(remote, model, DATA / name)
    assert tasks_used(remote, model, DATA / name) >= {0, 1}


@pytest.mark.parametrize("trainable", [False, True])
def test_weights_can_be_sharded(trainable, remote):
    columns = gs.Mesh({"model": 2}).split(None, "model")
    model = gs.import_tensorflow(DATA / "v1", trainable=trainable, shardings={"net/w/*": columns})
    remote.run(gs.global_variables_initializer())
    check_outputs(remote, model, DATA / "v1")
    assert tasks_used(remote, model, DATA / "v1") >= {0, 1}


def test_the_interface_has_the_signatures_names_and_shapes(fresh_graph):
    model = gs.import_tensorflow(DATA / "lstm" / "saved_model.pb", name="net")
    assert model.input_dims == {"tokens": (None, None)}
    assert model.output_dims == {"output_0": (None, 2)}
    assert model.signatures == ("serve", "serving_default")
    assert all(node.name.startswith("net/") for node in fresh_graph.get_operations())


@pytest.mark.parametrize("name", ["cnn", "lstm", "frozen_lstm.pb", "loop.pb"])
def test_a_trainable_model_starts_as_saved_and_learns(name, session):
    model = gs.import_tensorflow(DATA / name, trainable=True)
    [y] = model.outputs.values()
    loss = gs.reduce_mean(gs.square(y[:, 0] - 2))
    step = gs.train.GradientDescentOptimizer(0.05).minimize(loss)
    session.run(gs.global_variables_initializer())
    check_outputs(session, model, DATA / name)
    feeds = {model.inputs[key]: x for key, x in results_of(DATA / name)[0].items()}
    before, weights = session.run([loss, gs.trainable_variables()], feeds)
    session.run(step, feeds)
    after, changed = session.run([loss, gs.trainable_variables()], feeds)
    assert after < before
    assert not any(map(np.array_equal, weights, changed))


def test_running_statistics_are_not_trained(fresh_graph):
    variables = gs.import_tensorflow(DATA / "cnn", trainable=True).variables
    fixed = {key.rpartition("/")[2] for key, own in variables.items() if not own.trainable}
    assert {key.removesuffix("_1") for key in fixed} == {"moving_mean", "moving_variance"}


def test_imports_share_variables_in_a_scope_that_reuses(fresh_graph):
    with gs.variable_scope("tower", reuse=gs.AUTO_REUSE):
        first, second = (gs.import_tensorflow(DATA / "v1", trainable=True) for _ in range(2))
    assert first.variables == second.variables
    assert len(gs.global_variables()) == 4


def test_a_signature_changes_its_variables_from_step_to_step(session):
    model = gs.import_tensorflow(DATA / "counter", signature="add")
    assert list(model.variables) == ["total"]
    count = model.inputs["count"]
    assert session.run(model.outputs, {count: 5}) == {"count": 5, "total": 16}
    session.run(model.outputs["count"], {count: 3})  # Any output runs the effects.
    assert session.run(model.outputs["total"], {count: 0}) == 18


def test_signatures_and_tags_are_chosen_by_name(session):
    with pytest.raises(ValueError, match="choose one of 'add', 'scaled'"):
        gs.import_tensorflow(DATA / "counter")
    with pytest.raises(ValueError, match=r"no graph with the tags \['train'\]; .* \['serve'\]"):
        gs.import_tensorflow(DATA / "counter", tags="train")
    with pytest.raises(ValueError, match="no SavedModel"):
        gs.import_tensorflow(DATA / "loop.pb", signature="add")
    model = gs.import_tensorflow(DATA / "counter", signature="scaled", tags=["serve"])
    assert session.run(model.outputs["y"], {model.inputs["x"]: [[1, 2]]}).tolist() == [[12, 16]]


def test_input_map_and_outputs_cut_a_part_out(session):
    features = results_of(DATA / "v1")[0]["features"]
    front = gs.import_tensorflow(
        DATA / "v1", input_map={"features": features}, outputs="net/Relu:0"
    )
    back = gs.import_tensorflow(DATA / "v1", input_map={"net/Relu:0": front.outputs["net/Relu:0"]})
    expected = results_of(DATA / "v1")[1]["scores"]
    np.testing.assert_allclose(session.run(back.outputs["scores"]), expected, 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_map": {"z": 1}}, "names 'z', but the model's inputs are 'steps', 'x'"),
        ({"input_map": {"x": np.zeros((2, 4), np.float32)}}, r"input 'x' is float32\[\?, 3\]"),
        ({"outputs": ["weight"]}, "nearest nodes are 'weights'"),
        ({"outputs": ["y:3"]}, "'y:3' is not a tensor"),
        ({"outputs": ["while/MatMul"]}, "'while/MatMul' is inside a loop"),
        ({"devices": "drop"}, "devices must be 'keep', 'clear'"),
    ],
)
def test_a_wrong_argument_is_explained(options, message, fresh_graph):
    with pytest.raises(ValueError, match=message):
        gs.import_tensorflow(DATA / "loop.pb", **options)


@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        ("clear", ["", ""]),
        ("keep", ["/device:CPU:0", "/job:localhost/task:0"]),
        ({"/job:localhost": TASKS[1]}, ["/device:CPU:0", TASKS[1]]),
        (
            {"/cpu:0": None, "/job:localhost": "/job:a", "/job:localhost/task:0": "/job:b"},
            ["", "/job:b"],
        ),
        (lambda stored: TASKS["CPU" in stored], TASKS[::-1]),
    ],
)
def test_stored_devices_are_kept_mapped_or_cleared(devices, expected, fresh_graph):
    gs.import_tensorflow(DATA / "loop.pb", devices=devices)
    names = "while/MatMul", "while/while/mul"
    assert [fresh_graph.get_operation_by_name(name).device for name in names] == expected


def test_a_damaged_weight_is_found_at_import(tmp_path, fresh_graph):
    shutil.copytree(DATA / "v1", tmp_path / "model")
    [file] = tmp_path.glob("model/variables/*.data-*")
    whole = file.read_bytes()
    for data in (whole[:20] + b"\xff" + whole[21:], whole[:-1]):
        file.write_bytes(data)
        with pytest.raises(gs.errors.DataLossError, match=f"{file.name}' is damaged at offset"):
            gs.import_tensorflow(tmp_path / "model")


def test_a_wrong_path_is_explained(tmp_path, fresh_graph):
    shutil.copytree(DATA / "v1", tmp_path / "7")
    (tmp_path / "model.keras").write_bytes(b"PK\x03\x04")
    (tmp_path / "pointer.pb").write_text("version https://git-lfs.github.com/spec/v1")
    for path, error, message in [
        (tmp_path / "pointer.pb", ValueError, "git lfs pull"),
        (tmp_path, ValueError, "one of its folders, such as '7'"),
        (tmp_path / "model.keras", ValueError, "is a zip archive.*\n.*model.export"),
        (DATA / "adam.meta", ValueError, "use train.import_meta_graph"),
        (tmp_path / "gone.pb", FileNotFoundError, "gone.pb"),
    ]:
        with pytest.raises(error, match=message):
            gs.import_tensorflow(path)


def test_the_importer_is_loaded_by_its_first_use():
    code = (
        "import sys, graphspan as gs\n"
        "gs.import_tensorflow, gs.train.import_meta_graph, gs.GraphDef()\n"
        "print(*[name for name in sys.modules if name.startswith('graphspan.tensorflow.')])"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert loaded.stdout.split() == ["graphspan.tensorflow.graphs"]
