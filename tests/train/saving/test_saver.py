"""Checkpoints: what they hold, and that no failure spoils one or the variables."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file
from support.clusters import PS, WORKER0, WORKER1, partitions

import graphspan as gs
from graphspan.checkpoint import files, manifest, shards
from graphspan.graph.types import dtypes
from graphspan.ops.io import checkpoints


@pytest.fixture
def remote(cluster, fresh_graph):
    with gs.Session(cluster.target, config=gs.ConfigProto(isolate_session_state=True)) as session:
        yield session


@pytest.fixture
def saved(remote, tmp_path):
    """Two variables on two tasks, saved as ones, that now hold twos."""
    variables = []
    for name, task in (("a", PS), ("b", WORKER1)):
        with gs.device(task):
            variables.append(gs.Variable(np.ones(1 << 14), name=name))
    saver = gs.train.Saver()
    remote.run(gs.global_variables_initializer())
    path = saver.save(remote, tmp_path / "model")
    remote.run([v.assign(v * 2) for v in variables])
    return saver, path, lambda: [set(value) for value in remote.run(variables)]


def listing(folder):
    return sorted(os.listdir(folder))


def test_every_dtype_and_shape_comes_back_and_the_safetensors_library_reads_it(sess, tmp_path):
    numbers = np.arange(6).reshape(2, 3) % 4
    values = {d.name: numbers.astype(d.numpy) for d in dtypes.ALL if d is not gs.string}
    values |= {"scalar": np.float32(2.5), "empty": np.zeros((0, 3)), "nan": np.array([np.nan])}
    texts = {"texts": np.array([[b"", b"a\0"], [b"\xff", b"long" * 9]], object), "text": b"x"}
    variables = {name: gs.Variable(value, name=name) for name, value in (values | texts).items()}
    variables["loose"] = gs.Variable([1, 2, 3], validate_shape=False, name="loose")
    saver = gs.train.Saver()
    sess.run(gs.global_variables_initializer())
    before, path = sess.run(variables), saver.save(sess, tmp_path / "model")
    with gs.Session() as other:
        saver.restore(other, path)
        after = other.run(variables)
    [shard] = tmp_path.glob("*.safetensors")
    stored = load_file(shard)
    for name in variables:
        assert_array_equal(after[name], before[name], strict=True)
        assert_array_equal(gs.train.load_variable(path, name), before[name], strict=True)
    values["complex128"] = np.stack([numbers, np.zeros((2, 3))], -1)
    for name in values:
        assert_array_equal(stored[name], values[name], strict=True)


@pytest.mark.parametrize("old", [(1, 0), (3, 0), (2, 1)])
@pytest.mark.parametrize("new", [(1, 0), (4, 0), (3, 1)])
def test_variables_and_slots_restore_under_any_partitioning(old, new, tmp_path, monkeypatch):
    for module in (manifest, shards):  # So that parts begin and end inside blocks.
        monkeypatch.setattr(module, "BLOCK_BYTES", 64)

    def train(partitioning, restore):
        with gs.Graph().as_default(), gs.Session() as session:
            table = gs.get_variable(
                "table",
                initializer=np.arange(77.0).reshape(11, 7),
                partitioner=gs.fixed_size_partitioner(*partitioning),
            )
            whole = gs.convert_to_tensor(table)
            step = gs.train.MomentumOptimizer(0.1, 0.9).minimize(gs.reduce_sum(whole**2))
            saver = gs.train.Saver()
            if restore:
                saver.restore(session, tmp_path / "model")
            else:
                session.run(gs.global_variables_initializer())
                session.run(step)
                saver.save(session, tmp_path / "model")
            session.run(step)
            return session.run(whole)

    assert_array_equal(train(old, restore=False), train(new, restore=True))
    assert gs.train.list_variables(tmp_path) == [("table", [11, 7]), ("table/Momentum", [11, 7])]


def test_a_part_that_was_not_saved_is_not_found(sess, tmp_path):
    first, _ = table = gs.get_variable("table", [4], partitioner=gs.fixed_size_partitioner(2))
    sess.run(gs.global_variables_initializer())
    path = gs.train.Saver([first]).save(sess, tmp_path / "model")
    gs.train.Saver([first]).restore(sess, path)
    with pytest.raises(gs.errors.NotFoundError, match="only some parts"):
        gs.train.Saver({"table": table}).restore(sess, path)


def test_each_task_writes_and_reads_its_own_variables(remote, saved, tmp_path):
    saver, path, values = saved
    assert [list(load_file(file)) for file in sorted(tmp_path.glob("*.data-*"))] == [["a"], ["b"]]
    steps = saver._steps._layout(remote)
    feeds = {steps.path: path, steps.manifest: files.read_manifest(path).encode()}
    plan = remote.explain([steps.restore, *steps.writes])
    assert plan.transfers == []
    assert len(partitions(remote, steps.restore, feeds)) == 2
    assert values() == [{1}, {1}]


def test_each_task_writes_and_reads_what_automatic_placement_gave_it(
    cluster, fresh_graph, tmp_path
):
    variables = [gs.Variable(gs.fill([1 << 18], n), name=f"v{n}") for n in range(3)]
    for variable, task in zip(variables, (PS, WORKER0, WORKER1), strict=True):
        with gs.device(task):
            gs.negative(variable)
    saver, initializer = gs.train.Saver(), gs.global_variables_initializer()
    fresh_graph.finalize()
    config = gs.ConfigProto(isolate_session_state=True, auto_placement=gs.AutoPlacement())
    with gs.Session(cluster.target, config=config) as session:
        session.run(initializer)
        assert len({info.task for info in session.list_variables()}) == 3
        path = saver.save(session, tmp_path / "model")
        steps = saver._steps._layout(session)
        assert session.explain([steps.restore, *steps.writes]).transfers == []
    shards = sorted(tmp_path.glob("*.data-*"))
    assert [list(load_file(file)) for file in shards] == [["v0"], ["v1"], ["v2"]]
    with gs.Session(cluster.target, config=config) as session:
        saver.restore(session, path)
        assert len({info.task for info in session.list_variables()}) == 3
        assert [set(value) for value in session.run(variables)] == [{0}, {1}, {2}]
    assert fresh_graph.finalized


def test_a_checkpoint_that_is_deleted_during_a_restore_is_not_blamed_on_the_path(
    sess, tmp_path, monkeypatch
):
    sess.run(gs.Variable(1.0).initializer)
    saver, parse = gs.train.Saver(), checkpoints.parse_manifest
    path = saver.save(sess, tmp_path / "model")
    monkeypatch.setattr(checkpoints, "parse_manifest", lambda *a: files.remove(path) or parse(*a))
    with pytest.raises(gs.errors.NotFoundError, match="cannot read a shard"):
        saver.restore(sess, path)


def test_max_to_keep_deletes_nothing_of_another_working_directory(sess, tmp_path, monkeypatch):
    sess.run(gs.Variable(1.0).initializer)
    saver, mine, other = gs.train.Saver(max_to_keep=1), tmp_path / "mine", tmp_path / "other"
    gs.train.Saver().save(sess, other / "model", 1)
    mine.mkdir()
    for step, folder in enumerate((mine, other), 1):
        monkeypatch.chdir(folder)
        assert saver.last_checkpoints == ["model-1"][: step - 1]
        saver.save(sess, "model", step)
    assert gs.train.checkpoint_exists(other / "model-1")
    assert not gs.train.checkpoint_exists(mine / "model-1")


def test_a_resumed_run_deletes_no_checkpoint_outside_its_folder(fresh_graph, tmp_path):
    step = gs.train.get_or_create_global_step()
    advance, saver = step.assign_add(1), gs.train.Saver(max_to_keep=1)
    with gs.Session() as session:
        session.run(step.initializer)
        base = gs.train.Saver().save(session, tmp_path / "pretrained" / "model")
    (tmp_path / "run").mkdir()
    gs.train.update_checkpoint_state(tmp_path / "run", base)
    with gs.train.MonitoredTrainingSession(
        checkpoint_dir=tmp_path / "run", scaffold=gs.train.Scaffold(saver=saver)
    ) as session:
        session.run(advance)
    assert gs.train.checkpoint_exists(base)
    assert saver.last_checkpoints == [str(tmp_path / "run" / "model.ckpt-1")]


def flip(file, position):
    content = bytearray(file.read_bytes())
    content[position] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("pattern", "damage", "error"),
    [
        ("*-00001-of-*", os.remove, gs.errors.NotFoundError),
        ("*-00001-of-*", lambda file: os.truncate(file, 100), gs.errors.DataLossError),
        ("*-00001-of-*", lambda file: flip(file, -1), gs.errors.DataLossError),
        ("*-00000-of-*", lambda file: flip(file, 12), gs.errors.DataLossError),
        ("*.index", lambda file: os.truncate(file, 100), gs.errors.DataLossError),
    ],
)
def test_a_damaged_checkpoint_changes_no_variable(remote, saved, tmp_path, pattern, damage, error):
    saver, path, values = saved
    [file] = tmp_path.glob(pattern)
    damage(file)
    with pytest.raises(error, match=file.name.removesuffix(".index")):
        saver.restore(remote, path)
    assert values() == [{2}, {2}]


def test_a_wrong_shape_changes_no_variable(remote, saved):
    _, path, values = saved
    with gs.device(WORKER0):
        short = gs.Variable(np.zeros(3), name="short")
    saver = gs.train.Saver({"a": gs.global_variables()[0], "b": short})
    with pytest.raises(gs.errors.InvalidArgumentError, match=r"'short'.*\[3\].*\[16384\]"):
        saver.restore(remote, path)
    assert values() == [{2}, {2}]


def test_no_changed_byte_of_a_manifest_goes_unnoticed(sess, tmp_path):
    sess.run(gs.Variable([[1.0, 2.0]], name="v").initializer)
    data = files.read_manifest(gs.train.Saver().save(sess, tmp_path / "model")).encode()
    for at in range(len(data)):
        with pytest.raises((gs.errors.DataLossError, gs.errors.UnimplementedError)):
            manifest.parse_manifest(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], "model")
    with pytest.raises(gs.errors.UnimplementedError, match="version 2"):
        manifest.parse_manifest(json.dumps(json.loads(data) | {"version": 2}).encode(), "model")


def test_a_full_disk_on_one_task_leaves_the_checkpoint_at_that_path(
    cluster, remote, saved, tmp_path
):
    saver, path, values = saved
    before = listing(tmp_path)
    task = psutil.Process(next(task.pid for task in cluster.tasks() if task.name == WORKER1))
    limits = task.rlimit(resource.RLIMIT_FSIZE)
    task.rlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(gs.errors.ResourceExhaustedError, match=f"(?s){WORKER1[:11]}.*space"):
            saver.save(remote, path)
    finally:
        task.rlimit(resource.RLIMIT_FSIZE, limits)
    saver.restore(remote, gs.train.latest_checkpoint(tmp_path))
    assert values() == [{1}, {1}]
    saver.save(remote, path)
    assert len(listing(tmp_path)) == len(before)


CRASH = """
import os, signal, sys
import graphspan as gs

v, saver, calls = gs.Variable(2, name="v"), gs.train.Saver(max_to_keep=1), iter(range(99))
saver.recover_last_checkpoints([sys.argv[1] + "/model-1"])
replace = os.replace

def crash(*paths):
    if next(calls) == int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(*paths)

os.replace = crash
with gs.Session() as session:
    session.run(v.initializer)
    saver.save(session, sys.argv[1] + "/model", int(sys.argv[2]))
"""


@pytest.mark.parametrize(("step", "renames"), [(1, 0), (2, 0), (2, 1)])
def test_a_crash_leaves_the_latest_checkpoint_and_the_next_save_tidies(
    sess, tmp_path, step, renames
):
    sess.run(gs.Variable(1, name="v").initializer)
    saver = gs.train.Saver()
    path = saver.save(sess, tmp_path / "model", 1)
    crashed = subprocess.run([sys.executable, "-c", CRASH, tmp_path, str(step), str(renames)])
    assert crashed.returncode == -signal.SIGKILL
    assert gs.train.latest_checkpoint(tmp_path) == path
    assert gs.train.load_variable(path, "v") == 1
    saver.save(sess, tmp_path / "model", 1)
    assert len(listing(tmp_path)) == 3 + 2 * renames


def test_a_save_holds_up_neither_steps_nor_other_saves(sess, tmp_path, monkeypatch):
    v = gs.Variable(np.zeros(1 << 17), name="v")
    bump, slow, quick = v.assign_add(np.ones(1 << 17)).op, gs.train.Saver(), gs.train.Saver()
    sess.run(v.initializer)
    writing, go_on = threading.Event(), threading.Event()

    def paused(*arguments):
        if not writing.is_set():
            writing.set()
            assert go_on.wait(60)
        return shards.write_shard(*arguments)

    monkeypatch.setattr(checkpoints, "write_shard", paused)
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(slow.save, sess, tmp_path / "model")
        assert writing.wait(60)
        sess.run(bump)
        assert set(gs.train.load_variable(quick.save(sess, tmp_path / "model"), "v")) == {1}
        go_on.set()
        assert set(gs.train.load_variable(saving.result(), "v")) == {0}
    assert len(listing(tmp_path)) == 3


def test_a_path_that_a_task_cannot_see_is_said_to_be_so(remote, saved, tmp_path, monkeypatch):
    saver, _, values = saved
    monkeypatch.chdir(tmp_path)
    saver.save(remote, "relative")
    before = listing(tmp_path)
    # This is another folder in each process.
    with pytest.raises(gs.errors.NotFoundError, match=r"(?s)/job:.*cannot see.*shared file system"):
        saver.save(remote, "/proc/self/cwd/model")
    with pytest.raises(gs.errors.NotFoundError, match=r"(?s)/job:.*cannot see.*shared file system"):
        saver.restore(remote, "/proc/self/cwd/model")
    assert (listing(tmp_path), values()) == (before, [{2}, {2}])


def test_a_folder_can_be_moved_and_a_damaged_list_is_an_error(sess, tmp_path):
    sess.run(gs.Variable(5, name="v").initializer)
    gs.train.Saver().save(sess, tmp_path / "here" / "model")
    there = shutil.move(tmp_path / "here", tmp_path / "there")
    assert gs.train.load_variable(there, "v:0") == 5
    (there / "checkpoint").write_text("model_checkpoint_pa")
    with pytest.raises(gs.errors.DataLossError, match="model_checkpoint_path"):
        gs.train.latest_checkpoint(there)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"max_to_keep": 1}, [2]),
        ({"max_to_keep": None}, [0, 1, 2]),
        ({"max_to_keep": 1, "keep_checkpoint_every_n_hours": 0}, [0, 1, 2]),
    ],
)
def test_old_checkpoints_go_with_all_their_files(sess, tmp_path, options, kept):
    sess.run(gs.Variable(5).initializer)
    saver = gs.train.Saver(**options)
    for step in range(3):
        saver.save(sess, tmp_path / "model", step)
    owners = [name.partition(".")[0] for name in listing(tmp_path)]
    assert owners == ["checkpoint", *(f"model-{step}" for step in kept for _ in range(2))]


def test_a_path_may_end_in_a_slash_and_a_session_may_be_monitored(fresh_graph, tmp_path):
    bump, saver = gs.Variable(5).assign_add(1), gs.train.Saver()
    with gs.train.MonitoredSession() as session:
        path = saver.save(session, f"{tmp_path}/")
        assert session.run(bump) == 6
        saver.restore(session, gs.train.latest_checkpoint(tmp_path))
        assert (path, session.run(bump)) == (f"{tmp_path}/", 6)


def test_bad_arguments_are_rejected(sess, tmp_path):
    a, b = gs.Variable(1), gs.Variable(2)
    for var_list, error in [
        (a, TypeError),
        ([a + 1], TypeError),
        ({1: a}, TypeError),
        ({"x": [a, b]}, ValueError),
        ({"x": a, "y": a}, ValueError),
    ]:
        with pytest.raises(error):
            gs.train.Saver(var_list)
    with pytest.warns(UserWarning, match="restore_sequentially has no effect"):
        saver = gs.train.Saver(restore_sequentially=True)
    for path in (tmp_path / "checkpoint", "s3://bucket/model"):
        with pytest.raises(ValueError):
            saver.save(sess, path)
    with pytest.raises(TypeError, match="must be a Session"):
        saver.save(None, tmp_path / "model")
    assert listing(tmp_path) == []


@pytest.mark.parametrize(
    "size",
    [
        2 * manifest.BLOCK_BYTES + 5,
        pytest.param((4 << 30) + 5, marks=[pytest.mark.slow, pytest.mark.timeout(900)]),
    ],
)
def test_a_large_variable_comes_back(remote, tmp_path, size):
    marks = [0, manifest.BLOCK_BYTES, size // 2, size - 1]
    with gs.device(PS):
        v = gs.Variable(lambda: gs.fill(gs.constant([size], gs.int64), np.uint8(1)))
        write, probe = [v[at].assign(7).op for at in marks], [v[at] for at in [*marks, size - 2]]
    saver = gs.train.Saver()
    remote.run(v.initializer)
    remote.run(write)
    path = saver.save(remote, tmp_path / "model")
    remote.run(v.initializer)
    saver.restore(remote, path)
    gs.train.remove_checkpoint(path)
    assert remote.run(probe) == [7, 7, 7, 7, 1]


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffmodel_checkpoint_path: "è #1"\r\nall_model_checkpoint_paths: "b"',
        '# Best so far\n  model_checkpoint_path : "è #1"  # "c"\n\tall_model_checkpoint_paths:"b" ',
    ],
)
def test_an_edited_list_of_checkpoints_is_read(tmp_path, text):
    (tmp_path / "checkpoint").write_bytes(text.encode())
    state = gs.train.get_checkpoint_state(tmp_path)
    assert state.model_checkpoint_path == str(tmp_path / "è #1")
    assert state.all_model_checkpoint_paths == [str(tmp_path / "b")]


@pytest.mark.parametrize("value", ['"a" "b"', "5", "", '"a'])
def test_a_list_of_checkpoints_with_no_clear_latest_is_refused(tmp_path, value):
    (tmp_path / "checkpoint").write_text(f"model_checkpoint_path: {value}")
    with pytest.raises(gs.errors.DataLossError, match="does not name the latest"):
        gs.train.get_checkpoint_state(tmp_path)
