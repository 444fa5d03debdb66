"""The user's Python on a task."""

import functools
import itertools
import os
import subprocess
import sys
import threading
import types

import numpy as np
import pytest
from support.clusters import PS, WORKER1
from support.datasets import drain, one_shot, process_id

import graphspan as gs
from graphspan.session import in_process


def test_values_go_in_and_out(cluster_session):
    def describe(matrix, number, text):
        return matrix.T, f"{type(number).__name__} {text.decode()}", 2.5

    with gs.device(WORKER1):
        types = [gs.int32, gs.string, gs.float64]
        results = gs.numpy_function(describe, [[[1, 2]], 1.0, "é"], types)
    assert results[0].shape.rank is None
    matrix, text, number = cluster_session.run(results)
    assert (matrix.tolist(), text.decode(), number) == ([[1], [2]], "float32 é", 2.5)


def test_it_is_loaded_once_for_a_session_and_only_where_it_runs(cluster, cluster_session, tmp_path):
    def note_load():
        with open(tmp_path / "loads", "a") as log:
            log.write(f"{os.getpid()}\n")
        return itertools.count()

    class Counter:
        def __reduce__(self):
            return note_load, ()

    counter, ballast = Counter(), np.zeros(100_000)
    with gs.device(PS):
        count, pid = gs.py_func(lambda: next(counter) + ballast[0], [], gs.float64), process_id()
    assert [cluster_session.run(count + n) for n in range(3)] == [0, 2, 4]
    assert (tmp_path / "loads").read_text().split() == [str(cluster_session.run(pid))]
    assert cluster_session.run(pid) == cluster.tasks()[0].pid


def test_a_function_of_the_main_script_is_shipped(cluster):
    script = (
        "import sys, graphspan as gs\n"
        "def double(x): return x * FACTOR\n"
        "FACTOR = 2\n"
        "print(gs.Session(sys.argv[1]).run(gs.py_func(double, [21], gs.int32)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, cluster.target]) == b"42\n"


def test_inputs_are_read_only_and_results_are_copies(cluster_session):
    variable, kept = gs.Variable([1.0, 2.0]), np.zeros(1)
    cluster_session.run(variable.initializer)
    with pytest.raises(gs.errors.InvalidArgumentError, match="read-only"):
        cluster_session.run(gs.py_func(lambda x: x.fill(0), [variable], []))

    def bump(x):
        kept[0] += 1
        return kept

    batch = one_shot(
        gs.data.Dataset.range(2).map(lambda x: gs.py_func(bump, [x], "float64")).batch(2)
    )
    assert cluster_session.run(batch).tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        (ValueError, gs.errors.InvalidArgumentError),
        (TypeError, gs.errors.InvalidArgumentError),
        (StopIteration, gs.errors.OutOfRangeError),
        (MemoryError, gs.errors.ResourceExhaustedError),
        (NotImplementedError, gs.errors.UnimplementedError),
        (KeyError, gs.errors.UnknownError),
        (SystemExit, gs.errors.UnknownError),
    ],
)
def test_an_exception_comes_back_with_its_traceback(cluster, fresh_graph, raised, expected):
    def deep_inside():
        raise raised("odd \udc80 text")

    with gs.device(WORKER1):
        node = gs.py_func(lambda: deep_inside(), [], [], name="mine")
    with gs.Session(cluster.target) as session, pytest.raises(expected) as caught:
        session.run(node)
    assert caught.value.op is node
    for part in (f"'mine' failed on {WORKER1}: {raised.__name__}", "created at", "in deep_inside"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("returned", "types", "message"),
    [
        (1.0, gs.float32, "float64 where Tout says float32"),
        ([1, 2], gs.int64, r"2 value\(s\), but Tout lists 1"),
        (None, gs.int64, r"0 value\(s\)"),
        (1, gs.string, "expected strings"),
    ],
)
def test_a_result_must_match_tout(fresh_graph, returned, types, message):
    with gs.Session() as session, pytest.raises(gs.errors.InvalidArgumentError, match=message):
        session.run(gs.py_func(lambda: returned, [], types))


def test_what_cannot_be_shipped_or_loaded_says_what_to_do(cluster_session, monkeypatch):
    lock = threading.Lock()
    with pytest.raises(
        gs.errors.FailedPreconditionError, match=r"(?s)be shipped.* inside the func"
    ):
        cluster_session.run(gs.py_func(lambda: lock.locked(), [], gs.bool))
    module = types.ModuleType("only_on_the_client")
    exec("def nothing(): pass", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(gs.errors.FailedPreconditionError, match="register_pickle_by_value"):
        cluster_session.run(gs.py_func(module.nothing, [], []))


@pytest.mark.parametrize("stateful", [True, False])
def test_a_dataset_function_runs_an_unused_call_only_if_stateful(fresh_graph, gate, stateful):
    def noting(x):
        gs.py_func(gate.function(first_held=9), [x], gs.int64, stateful)
        return x

    with gs.Session() as session:
        assert drain(session, one_shot(gs.data.Dataset.range(2).map(noting))) == [0, 1]
    assert gate.reached() == [0, 1] * stateful


@pytest.mark.parametrize(
    "build",
    [
        process_id,
        lambda: one_shot(gs.data.Dataset.range(1).map(lambda _: process_id())),
        lambda: one_shot(gs.data.Dataset.from_generator(lambda: [1], gs.int32)),
    ],
)
def test_a_worker_can_refuse_python(fresh_graph, monkeypatch, build):
    strict = functools.partial(in_process.Worker, allow_py_func=False)
    monkeypatch.setattr(in_process, "Worker", strict)
    with gs.Session() as session:
        with pytest.raises(gs.errors.PermissionDeniedError, match="does not allow"):
            session.run(build())
        assert session.run(one_shot(gs.data.Dataset.range(3, 4).map(gs.negative))) == -3


def test_only_an_in_process_session_calls_the_function_itself(cluster, fresh_graph):
    seen = []
    call = gs.py_func(lambda: seen.append(1), [], [])
    for target, expected in [(cluster.target, []), ("", [1])]:
        with gs.Session(target) as session:
            session.run(call)
        assert seen == expected


def test_a_local_cluster_imports_the_modules_beside_the_script(tmp_path):
    (tmp_path / "helpers.py").write_text("def twice(x):\n    return x + x\n")
    (tmp_path / "main.py").write_text(
        "import graphspan as gs, helpers\n"
        "with gs.LocalCluster({'worker': 1}) as cluster, gs.Session(cluster.target) as session:\n"
        "    print(session.run(gs.py_func(helpers.twice, [21], gs.int32)))\n"
    )
    assert subprocess.check_output([sys.executable, tmp_path / "main.py"], text=True) == "42\n"
