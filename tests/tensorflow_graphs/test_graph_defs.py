"""`import_graph_def`, `GraphDef` and `import_meta_graph`."""

import numpy as np
import pytest
from google.protobuf import text_format
from support.tensorflow_graphs import DATA, graph_def, node, results_of, resume_training

import graphspan as gs

FLOAT = "type: DT_FLOAT"
X = node("x", "Placeholder", dtype=FLOAT)


@pytest.fixture
def session(fresh_graph):
    with gs.Session() as session:
        yield session


def scalar(name, value, *controls, dtype="FLOAT"):
    field = {"FLOAT": "float", "INT32": "int"}[dtype]
    return node(
        name, "Const", *controls, value=f"tensor {{ dtype: DT_{dtype} {field}_val: {value} }}"
    )


def check_loop(session, prefix):
    inputs, expected = results_of(DATA / "loop")
    y = session.graph.get_tensor_by_name(f"{prefix}y:0")
    actual = session.run(y, {f"{prefix}{key}:0": x for key, x in inputs.items()})
    np.testing.assert_allclose(actual, expected["y"], 1e-5)


def test_a_parsed_graph_is_imported_under_its_names(session):
    parsed, data = gs.GraphDef(), (DATA / "loop.pb").read_bytes()
    assert parsed.ParseFromString(data) == len(data) == len(parsed.SerializeToString())
    for name, prefix in [("", ""), (None, "import/"), (None, "import_1/"), ("net", "net/")]:
        assert gs.import_graph_def(parsed, name=name) is None
        check_loop(session, prefix)


def test_a_graph_is_read_as_text_and_can_be_edited(session):
    parsed = text_format.Merge((DATA / "loop.pbtxt").read_text(), gs.GraphDef())
    for own in parsed.node:
        own.device = ""
    gs.import_graph_def(parsed, name="")
    assert {own.device for own in session.graph.get_operations()} == {""}
    check_loop(session, "")


def test_a_name_that_is_taken_gets_a_suffix(session):
    gs.constant(0, name="x")
    text = X + node("x_1", "Neg", "x") + node("y", "Sub", "x", "x_1")
    x, y = gs.import_graph_def(graph_def(text), name="", return_elements=["x:0", "y:0"])
    assert (x.name, session.run([y, "x_1:0"], {x: 2})) == ("x_2:0", [4, -2])


def test_input_map_and_return_elements(session):
    inputs, expected = results_of(DATA / "loop")
    mapped = {"x:0": gs.constant(inputs["x"]), "steps": inputs["steps"]}
    y, operation = gs.import_graph_def(DATA / "loop.pb", mapped, ["y:0", "y"])
    assert operation is y.op
    np.testing.assert_allclose(session.run(y), expected["y"], 1e-5)
    for arguments in [({"z:0": y},), (None, ["z:0"]), (None, ["y:1"])]:
        with pytest.raises(ValueError, match=r"'(z:0|y:1)'"):
            gs.import_graph_def(DATA / "loop.pb", *arguments)


def test_every_output_can_be_fetched_and_fed_by_its_name(session):
    text = X + node("u", "UniqueWithCounts", "x") + node("y", "Neg", "u:2")
    gs.import_graph_def(graph_def(text), name="")
    fetched = session.run(["u:0", "u:1", "u:2"], {"x:0": [5, 7, 5]})
    assert [own.tolist() for own in fetched] == [[5, 7], [0, 1, 0], [2, 1]]
    assert session.run("y:0", {"u:2": [3]}) == [-3]


def test_a_default_is_not_taken_for_a_constant(session):
    text = scalar("two", 2, dtype="INT32") + node(
        "n", "PlaceholderWithDefault", "two", shape="shape {}"
    )
    text += node("shape", "Pack", "n") + scalar("one", 1) + node("y", "Fill", "shape", "one")
    gs.import_graph_def(graph_def(text), name="")
    assert session.run("y:0", {"n:0": 3}).tolist() == [1, 1, 1]


def test_a_read_that_waits_for_an_update_sees_it(session):
    text = node("v", "VariableV2", dtype=FLOAT, shape="shape {}") + node("v/read", "Identity", "v")
    text += scalar("one", 1) + node("start", "Assign", "v", "one")
    text += node("more", "AssignAdd", "v", "one") + node("y", "Neg", "v/read", "^more")
    gs.import_graph_def(graph_def(text), name="")
    session.run("start")
    assert [session.run("y:0") for _ in range(2)] == [-2, -3]


def test_only_the_side_that_is_taken_has_effects(session):
    text = node("p", "Placeholder", dtype="type: DT_BOOL") + scalar("one", 1)
    text += node("v", "VariableV2", dtype=FLOAT, shape="shape {}") + node(
        "start", "Assign", "v", "one"
    )
    text += node("s", "RefSwitch", "v", "p") + node("more", "AssignAdd", "s:1", "one")
    text += node("y", "Merge", "more", "s")
    gs.import_graph_def(graph_def(text), name="")
    session.run("start")
    results = [session.run(["y:0", "y:1"], {"p:0": p}) for p in (True, False, True)]
    assert results == [[2, 0], [2, 1], [3, 0]]


def test_a_missing_op_is_left_out_only_where_that_was_asked_for(session):
    parsed = graph_def(
        node("raw", "DecodeAudio") + node("y", "Neg", "raw") + X + node("z", "Neg", "x")
    )
    with pytest.raises(ValueError, match=r"DecodeAudio: 1 node, such as 'raw'\n.*skip_unsupported"):
        gs.import_graph_def(parsed)
    assert not session.graph.get_operations()
    with pytest.warns(UserWarning, match="2 nodes .* lacks 'DecodeAudio'"):
        gs.import_graph_def(parsed, name="a", skip_unsupported=True)
    gs.import_graph_def(parsed, {"raw:0": 3.0}, name="b")
    assert session.run(["a/z:0", "b/y:0"], {"a/x:0": 2}) == [-2, -3]


def test_graphspans_own_description_is_refused(fresh_graph):
    gs.constant(1)
    with pytest.raises(ValueError, match="only TensorFlow's graphs"):
        gs.import_graph_def(fresh_graph.as_graph_def())
    with pytest.raises(AttributeError, match="only a GraphDef that was parsed"):
        fresh_graph.as_graph_def().SerializeToString()


@pytest.mark.parametrize("name", ["adam", "momentum"])
def test_training_resumes_from_a_meta_graph(name, session, tmp_path):
    saver = resume_training(session, DATA / name)
    assert session.run(gs.train.get_global_step()) == 5
    path = saver.save(session, tmp_path / "later")
    assert gs.train.list_variables(path) == gs.train.list_variables(str(DATA / name))


def test_training_resumes_on_a_parameter_server(cluster, fresh_graph):
    config = gs.ConfigProto(isolate_session_state=True)
    setter = gs.train.replica_device_setter(1, worker_device="/job:worker/task:0")
    with gs.Session(cluster.target, config=config) as session, gs.device(setter):
        resume_training(session, DATA / "adam", clear_devices=True)
    assert {own.device for own in gs.global_variables()} == {"/job:ps/task:0"}


@pytest.mark.parametrize("name", ["adam", "momentum"])
def test_a_meta_graph_has_its_collections_and_initializers(name, session):
    saver = gs.train.import_meta_graph(DATA / f"{name}.meta", import_scope="old")
    trained = ["net/w/part_0", "net/w/part_1", "net/v", "net/b", "table"]
    assert [own.op.name for own in gs.trainable_variables()] == [f"old/{own}" for own in trained]
    assert [own.name for own in gs.get_collection("losses")] == ["old/loss:0"]
    assert gs.get_collection("sizes") == [4]
    feeds = {f"old/{key}:0": x for key, x in results_of(DATA / name)[0].items()}
    for initializer in ("old/init", gs.global_variables_initializer()):
        session.run(initializer)
        session.run(gs.get_collection("train_op"), feeds)
        assert session.run("old/global_step:0") == 1
    assert b"loss" in session.run(gs.summary.merge_all(), feeds)
    saver.restore(session, str(DATA / name))
    assert session.run("old/global_step:0") == 2


def test_a_meta_graph_can_get_a_new_optimizer(session):
    saver = gs.train.import_meta_graph(DATA / "momentum.meta")
    [loss] = gs.get_collection("losses")
    step = gs.train.GradientDescentOptimizer(0.1).minimize(loss)
    saver.restore(session, str(DATA / "momentum"))
    feeds = {f"{key}:0": x for key, x in results_of(DATA / "momentum")[0].items()}
    before = session.run(loss, feeds)
    session.run(step, feeds)
    assert session.run(loss, feeds) < before
