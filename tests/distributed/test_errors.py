"""Bad input gets a typed error that names its cause, and the session goes on."""

import pickle
import socket
import threading

import numpy as np
import pytest
from support.clusters import PS, WORKER0, WORKER1, endless_loop, held, wait_until

import graphspan as gs


def test_kernel_error_names_node_task_and_line_and_ends_the_step_everywhere(
    cluster, cluster_session
):
    index = gs.placeholder(gs.int32, [])
    loop, passes = endless_loop(WORKER0)
    with gs.device(WORKER1):
        picked = gs.gather(gs.ones([100_000, 2]), index, name="lookup")
    with gs.device(PS):
        total = gs.reduce_sum(picked)
    cluster_session.run(passes.initializer)
    for _ in range(3):
        with pytest.raises(gs.errors.InvalidArgumentError) as caught:
            cluster_session.run([total, loop], {index: -5})
        assert held(cluster, "steps") == 0
        assert cluster_session.run(total, {index: 5}) == 2
    assert caught.value.op is picked.op
    for part in ["'lookup'", "/job:worker/replica:0/task:1", __file__, "picked = gs.gather("]:
        assert part in str(caught.value)


def test_an_errors_remedy_crosses_processes_as_a_field_and_ends_its_message(cluster_session):
    with gs.device(WORKER1):
        variable = gs.Variable(0.0)
    with pytest.raises(gs.errors.FailedPreconditionError) as caught:
        cluster_session.run(variable)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert "initializer" in error.remedy
        assert str(error) == error.message
        assert error.message.count(error.remedy) == 1
        assert error.message.splitlines()[-1].split(None, 1) == ["fix:", error.remedy]
    assert gs.errors.NotFoundError(None, None, "no such thing").remedy is None


def test_error_inside_a_loop_names_the_inner_node(cluster_session):
    def body(i):
        with gs.device(PS):
            return i + 1 + gs.floordiv(0, 7 - i, name="ratio")

    with pytest.raises(gs.errors.InvalidArgumentError, match="while/ratio"):
        cluster_session.run(gs.while_loop(lambda i: i < 10, body, [0]))


def test_failed_steps_among_good_ones_leave_nothing_behind(cluster, cluster_session):
    divisor = gs.placeholder(gs.int32, [])
    with gs.device(PS):
        block = gs.fill([100_000], divisor)
    with gs.device(WORKER0):
        quotient = 12 // divisor
    with gs.device(WORKER1):
        total = gs.reduce_max(block) * quotient
    outcomes = []

    def run_steps(values):
        for value in values:
            try:
                outcomes.append(cluster_session.run(total, {divisor: value}) == 12)
            except gs.errors.InvalidArgumentError:
                outcomes.append(value == 0)

    threads = [threading.Thread(target=run_steps, args=([n, 0, 3] * 30,)) for n in (1, 2, 4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert outcomes == [True] * 270
    wait_until(lambda: held(cluster, "steps") == held(cluster, "leases") == 0)


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (np.ones((2, 3)), ValueError),
        ([["a", "b"]], ValueError),
        ([[1, 2], [3]], ValueError),
        (np.ones((1, 2), complex), ValueError),
        ([[2**40, 1]], TypeError),
        (None, TypeError),
    ],
)
def test_bad_feed_names_the_placeholder_and_its_line(cluster_session, value, error):
    pixels = gs.placeholder(gs.int32, [None, 2], name="pixels")
    with pytest.raises(error, match=r"(?s)'pixels:0'.*test_errors.py:\d+ +pixels = gs.placeholder"):
        cluster_session.run(pixels + 1, {pixels: value})
    assert cluster_session.run(pixels + 1, {pixels: [[1, 2]]}).tolist() == [[2, 3]]


def test_a_feed_that_loses_its_fraction_warns(cluster_session):
    n = gs.placeholder(gs.int32, name="n")
    with pytest.warns(RuntimeWarning, match="'n:0' changed"):
        assert cluster_session.run(n + 1, {n: 1.5}) == 2


def test_missing_feed_and_uninitialised_variable_name_their_lines(cluster_session):
    x = gs.placeholder(gs.float32, name="x")
    with gs.device(PS):
        v = gs.Variable(1.0, name="v")
    with pytest.raises(gs.errors.InvalidArgumentError, match=r"(?s)'x'.*x = gs.placeholder"):
        cluster_session.run(x + v)
    with pytest.raises(gs.errors.FailedPreconditionError, match=rf"(?s)'v' on {PS}.*v = gs.Var"):
        cluster_session.run(x + v, {x: 1})
    cluster_session.run(v.initializer)
    assert cluster_session.run(x + v, {x: 1}) == 2


def test_unplaceable_node_fails_every_step(cluster_session):
    good = gs.constant(1)
    assert cluster_session.run(good) == 1
    with gs.device("/job:worker/task:9"):
        gs.constant(2, name="stranded")
    for _ in range(2):
        with pytest.raises(gs.errors.InvalidArgumentError) as caught:
            cluster_session.run(good)
        for part in ["'stranded'", __file__, "/job:worker/task:9", f"{PS}: CPU:0", "fix:"]:
            assert part in str(caught.value)


def test_impossible_allocation_is_resource_exhausted(cluster_session):
    size = gs.placeholder(gs.int64, [1])
    with gs.device(WORKER1):
        total = gs.reduce_sum(gs.random_uniform(size, name="huge"))
    with pytest.raises(gs.errors.ResourceExhaustedError, match="huge"):
        cluster_session.run(total, {size: [1 << 50]})
    assert cluster_session.run(total, {size: [0]}) == 0


@pytest.mark.parametrize("theirs", [1.0, [1, 2]])
def test_shared_variable_of_another_dtype_or_shape_is_refused(cluster, theirs):
    with gs.Graph().as_default(), gs.Session(cluster.target) as session:
        session.run(gs.Variable(theirs, name="clash").initializer)
    with gs.Graph().as_default(), gs.Session(cluster.target) as session:
        v = gs.Variable(1, name="clash")
        with pytest.raises(gs.errors.InvalidArgumentError, match=r"another graph, not int32\[\]"):
            session.run(v + 1)
        session.run(v.initializer)
        assert session.run(v + 1) == 2


def test_target_where_nothing_listens_is_named(fresh_graph):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        session = gs.Session(f"graphspan://{address}")
        with session, pytest.raises(gs.errors.UnavailableError, match=address):
            session.run(gs.constant(1))


@pytest.mark.parametrize("target", ["grpc://127.0.0.1:1", "127.0.0.1:1", "graphspan://127.0.0.1"])
def test_malformed_target_shows_the_right_form(target):
    with pytest.raises(ValueError, match="graphspan://host:port"):
        gs.Session(target)


def test_wrong_or_missing_token_is_refused(cluster, fresh_graph, monkeypatch, tmp_path):
    one = gs.constant(1)
    with gs.Session(cluster.target) as session:
        with monkeypatch.context() as patch:
            patch.setenv("GRAPHSPAN_TOKEN", "not the token")
            with pytest.raises(gs.errors.UnauthenticatedError, match="another token"):
                session.run(one)
            patch.delenv("GRAPHSPAN_TOKEN")
            patch.setenv("HOME", str(tmp_path))
            with pytest.raises(gs.errors.UnauthenticatedError, match="who started the cluster"):
                session.run(one)
        assert session.run(one) == 1


def test_a_constant_that_a_shape_came_from_warns_when_fed_another_value(cluster_session):
    length, offset = gs.constant(3, name="length"), gs.constant(1)
    size = gs.size(gs.ones([length + 1])) + offset
    assert cluster_session.run(size, {length: 3, offset: 10}) == 14
    with pytest.warns(RuntimeWarning, match="'length:0' is fed another value"):
        cluster_session.run(size, {length: 4})


def test_an_object_array_of_numbers_can_be_fed(cluster_session):
    x = gs.placeholder(gs.int64)
    assert cluster_session.run(x + 1, {x: np.array([1, 2**60], object)}).tolist() == [2, 2**60 + 1]
