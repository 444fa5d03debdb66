"""Restoring from TensorFlow's checkpoints, and saving beside them."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import meshes
from tensorflow_files.write_checkpoints import values

import graphspan as gs
from graphspan.checkpoint.manifest import Box
from graphspan.tensorflow import bundle

VALUES = values()
WORKERS = [f"/job:worker/task:{index}" for index in range(2)]


@pytest.fixture
def named(data):
    return data / "checkpoints" / "named"


@pytest.fixture
def objects(data):
    return data / "checkpoints" / "objects"


def blank(name, like=None, **options):
    value = VALUES[like or name]
    initial = np.full(value.shape, b"" if value.dtype == object else 0, value.dtype)
    return gs.get_variable(name, initializer=initial, trainable=False, **options)


def assert_restored(session, variables):
    for name, variable in variables.items():
        assert_array_equal(session.run(gs.convert_to_tensor(variable)), VALUES[name], strict=True)


def test_every_variable_is_listed_and_read(named):
    assert gs.train.latest_checkpoint(named) == str(named / "model-7")
    assert gs.train.list_variables(named) == sorted((n, list(v.shape)) for n, v in VALUES.items())
    reader = gs.train.load_checkpoint(named)
    for name, value in VALUES.items():
        assert reader.get_variable_to_dtype_map()[name] is gs.as_dtype(value.dtype)
        assert_array_equal(gs.train.load_variable(named, name), value, strict=True)


def test_every_variable_restores_on_one_device(sess, named):
    variables = {name: blank(name) for name in VALUES}
    gs.train.Saver().restore(sess, named / "modèle-3")
    assert_restored(sess, variables)


def split_over_workers():
    """Cut otherwise than they were saved."""
    mesh = gs.Mesh({"x": 2}, WORKERS)
    with gs.device(lambda node: WORKERS["part_1" in node.name]):
        table = blank("embedding", partitioner=gs.fixed_size_partitioner(2))
    with gs.device(WORKERS[1]):
        words = blank("words")
    return {
        "embedding": table,
        "words": words,
        "softmax": blank("softmax", sharding=mesh.split("x")),
        "dense/kernel": blank("dense/kernel", sharding=mesh.split(None, "x")),
    }


@pytest.mark.parametrize("through", ["restore", "initializers"])
def test_a_partitioned_checkpoint_restores_split_over_two(cluster, fresh_graph, named, through):
    variables = split_over_workers()
    if through == "initializers":
        gs.train.init_from_checkpoint(named, {"/": "/"})
    with gs.Session(cluster.target, config=gs.ConfigProto(isolate_session_state=True)) as session:
        if through == "restore":
            gs.train.Saver().restore(session, gs.train.latest_checkpoint(named))
        else:
            initializer = gs.global_variables_initializer()
            session.run(initializer)
            placement = session.explain(initializer).placement
            for task, part in enumerate(variables["embedding"]):
                assert f"/task:{task}/" in placement[part.initial_value.op.name]
        assert_restored(session, variables)


def test_a_part_needs_only_the_stored_pieces_that_it_overlaps(named):
    reader = bundle.Bundle(str(named / "model-7"))
    *_, last = reader.variables["embedding"].pieces
    with open(named / f"model-7.data-{last.shard:05d}-of-00002", "r+b") as file:
        file.seek(last.extent.start)
        file.write(b"bad")
    assert_array_equal(
        reader.read("embedding", Box((9, 1), (91, 2))), VALUES["embedding"][9:100, 1:3]
    )
    with pytest.raises(
        gs.errors.DataLossError, match=f"at offset {last.extent.start}: 'embedding'"
    ):
        reader.read("embedding", Box((199, 0), (1, 4)))


def test_any_part_is_read_a_block_at_a_time(named, monkeypatch):
    monkeypatch.setattr(bundle, "BLOCK_BYTES", 64)
    reader, rng = bundle.Bundle(str(named / "model-7")), np.random.default_rng(0)
    for name in ["embedding", "softmax", "words", "types/bfloat16", "types/complex128"] * 20:
        bounds = [sorted(rng.integers(length + 1, size=2)) for length in VALUES[name].shape]
        box = Box(tuple(a for a, _ in bounds), tuple(b - a for a, b in bounds))
        expected = VALUES[name][tuple(slice(*span) for span in bounds)]
        assert_array_equal(reader.read(name, box), expected, strict=True)


def test_an_object_based_checkpoint_restores_by_key_or_by_name(sess, objects):
    variables = {name: blank(name) for name in ("dense/kernel", "global_step")}
    twin, path = gs.Variable(0.0, name="twin"), gs.train.latest_checkpoint(objects)
    gs.train.Saver({**variables, "layer/twins/1/.ATTRIBUTES/VARIABLE_VALUE": twin}).restore(
        sess, path
    )
    assert_restored(sess, variables)
    assert sess.run(twin) == 2
    with pytest.raises(gs.errors.InvalidArgumentError, match=r"2 variables .* named 'twin'"):
        gs.train.Saver([twin]).restore(sess, path)
    with pytest.raises(gs.errors.NotFoundError, match=r"closest are \['dense/kernel'"):
        gs.train.load_variable(objects, "dense/kernels")


def test_a_tensor_of_a_type_that_we_lack_is_listed_but_refused(objects):
    key = "input/.ATTRIBUTES/ITERATOR_STATE"
    assert key in dict(gs.train.list_variables(objects))
    with pytest.raises(gs.errors.UnimplementedError, match="variant"):
        gs.train.load_variable(objects, key)


def test_the_list_may_have_escapes_and_the_paths_of_a_folder_that_has_moved(named):
    (named / "checkpoint").write_text(
        'model_checkpoint_path: "/gone/mod\\303\\250le-3"\n'
        'all_model_checkpoint_paths: "/gone/it\\\'s"\n'
    )
    assert gs.train.get_checkpoint_state(named) == gs.train.CheckpointState(
        str(named / "modèle-3"), ["/gone/it's"]
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "checkpoint"}


def test_training_on_in_the_folder_loses_none_of_its_checkpoints(fresh_graph, named):
    before = contents(named)
    step, kernel = gs.train.get_or_create_global_step(), blank("dense/kernel")
    train = gs.group(step.assign_add(1), kernel.assign_add(gs.ones_like(kernel)))
    scaffold = gs.train.Scaffold(saver=gs.train.Saver(max_to_keep=1))
    hook = gs.train.CheckpointSaverHook(named, None, 1, None, "model", scaffold)
    with (
        pytest.warns(UserWarning, match=r"model-7' is now '.*model-7\.tensorflow'"),
        gs.train.MonitoredTrainingSession(
            checkpoint_dir=named, scaffold=scaffold, hooks=[hook], save_checkpoint_secs=None
        ) as session,
    ):
        for _ in range(3):
            session.run(train)
    after = contents(named)
    assert {name: after[name.replace("-7", "-7.tensorflow")] for name in before} == before
    assert gs.train.get_checkpoint_state(named).all_model_checkpoint_paths == [
        str(named / name) for name in ("modèle-3", "model-10")
    ]
    assert_array_equal(
        gs.train.load_variable(named, "dense/kernel"), VALUES["dense/kernel"] + 1 + 1 + 1
    )
    assert gs.train.load_variable(named / "model-7.tensorflow", "global_step") == 7


def test_a_failed_save_leaves_the_checkpoint_at_its_path(sess, named, monkeypatch):
    def fail(draft, manifest):
        raise OSError(28, "No space left on device")

    before, saver = contents(named), gs.train.Saver([step := blank("global_step")])
    sess.run(step.initializer)
    monkeypatch.setattr("graphspan.checkpoint.files.Draft.commit", fail)
    with pytest.raises(gs.errors.ResourceExhaustedError):
        saver.save(sess, named / "model-7")
    assert contents(named) == before


def test_only_remove_checkpoint_deletes_one(sess, named):
    before, saver = contents(named), gs.train.Saver([step := blank("global_step")], max_to_keep=1)
    sess.run(step.initializer)
    saver.set_last_checkpoints([str(named / "model-7")])
    gs.train.remove_checkpoint(saver.save(sess, named / "ours"))
    assert contents(named) == before
    gs.train.remove_checkpoint(named / "model-7")
    assert contents(named).keys() == {name for name in before if "modèle" in name}


def test_initializers_follow_each_kind_of_entry_of_the_map(sess, named):
    with gs.variable_scope("new"):
        kernel = blank("kernel", "dense/kernel")
    table = blank("table", "embedding", partitioner=gs.fixed_size_partitioner(2, axis=1))
    parts = blank("parts", "softmax", partitioner=gs.fixed_size_partitioner(3))
    step, other = blank("step", "global_step"), gs.Variable(5, name="newer")
    gs.train.init_from_checkpoint(
        named, {"dense/": "new/", "embedding": "table", "softmax": list(parts), "global_step": step}
    )
    doubled = gs.Variable(step * 2)
    sess.run(gs.global_variables_initializer())
    assert_restored(
        sess, {"dense/kernel": kernel, "embedding": table, "softmax": parts, "global_step": step}
    )
    assert sess.run([other, doubled]) == [5, 14]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"absent": "v"}, "Key absent not found"),
        ({"softmax": "v"}, "differs"),
        ({"dense/kernel": "w"}, "cannot map"),
        ({"dense/": "v"}, "cannot map"),
        ({"dense/": "w/"}, "no variable in the scope"),
    ],
)
def test_a_wrong_map_changes_no_initializer(sess, named, entry, words):
    step, _ = blank("global_step"), blank("v", "dense/kernel")
    with pytest.raises(ValueError, match=words):
        gs.train.init_from_checkpoint(named, {"global_step": step, **entry})
    sess.run(step.initializer)
    assert sess.run(step) == 0


def test_initializers_read_our_own_format_as_it_is_when_they_run(tmp_path):
    def save(value):
        with gs.Graph().as_default(), gs.Session() as session:
            session.run(gs.Variable(value, name="v").initializer)
            return gs.train.Saver().save(session, tmp_path / "model")

    with gs.Graph().as_default(), meshes.session() as session:
        v = gs.Variable([0, 0, 0], name="v", sharding=meshes.mesh_of(a=2, b=2).split("a"))
        gs.train.init_from_checkpoint(save([1, 2, 3]), [("v", v)])
        for value in ([1, 2, 3], [4, 5, 6]):
            save(value)
            session.run(v.initializer)
            assert session.run(v).tolist() == value
        save([1, 2])
        with pytest.raises(gs.errors.InvalidArgumentError, match="now has 'v' as int32"):
            session.run(v.initializer)


def test_the_parsers_load_at_their_first_use():
    code = """if True:
        import sys, graphspan as gs
        from graphspan.ops.catalogue import load_all_ops
        gs.train, gs.data, gs.Session().run(gs.constant(1)), load_all_ops()
        late = "graphspan.tensorflow", "PIL", "google_crc32c", "google.protobuf"
        print(*[name for name in sys.modules if name.startswith(late)], end="|")
        print(gs.train.Example().ByteSize(), "graphspan.tensorflow" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "|0 True\n"
