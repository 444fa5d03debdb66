"""Queues on a cluster."""

import numpy as np
import pytest
from support.faults import restart
from support.queues import drained

import graphspan as gs
from graphspan import errors


@pytest.fixture
def client(cluster):
    """Each call gives a session with a graph of its own, and a queue in it."""
    sessions = []

    def connect(capacity=2, shared_name="Work items"):
        with gs.Graph().as_default() as graph, gs.container("queues"), gs.device("/job:ps"):
            for _ in sessions:  # So that no two graphs give it the same name.
                gs.no_op("fifo_queue")
            queue = gs.FIFOQueue(capacity, gs.int32, [[]], shared_name=shared_name)
        sessions.append(gs.Session(cluster.target, graph))
        return sessions[-1], queue

    yield connect
    for session in sessions:
        session.close()
    gs.Session.reset(cluster.target, ["queues"])


def test_sessions_share_a_named_queue_which_outlasts_them(client):
    (giver, given), (taker, taken) = client(), client()
    waiting = taker.submit(taken.dequeue_many(3))
    giver.run(given.enqueue_many([[1, 2, 3, 4]]))
    assert waiting.result().tolist() == [1, 2, 3]
    taker.submit(taken.dequeue_many(4))
    giver.run(given.enqueue_many([[5, 6]]))  # It fits only once that dequeue waits.
    taker.close()
    giver.close()
    later, queue = client()
    assert later.run(queue.dequeue_many(3)).tolist() == [4, 5, 6]
    other, queue = client(capacity=3)
    with pytest.raises(errors.InvalidArgumentError, match="made with capacity 2, not 3"):
        other.run(queue.size())


def test_each_session_has_its_own_unnamed_queue(cluster, client):
    session, queue = client(shared_name=None)
    session.run(queue.enqueue(1))
    with gs.Session(cluster.target, session.graph) as other:
        assert (other.run(queue.size()), session.run(queue.size())) == (0, 1)


def test_a_reset_empties_a_queue_and_ends_its_waits(cluster, client):
    session, queue = client()
    waiting = session.submit(queue.dequeue_many(4))
    session.run(queue.enqueue_many([[1, 2, 3]]))
    [held] = [own for own in session.list_variables() if own.container == "queues"]
    assert (held.task, held.nbytes) == ("/job:ps/task:0", 13)
    gs.Session.reset(cluster.target, ["queues"])
    with pytest.raises(errors.CancelledError, match="was reset"):
        waiting.result()
    assert session.run(queue.size()) == 0


def test_one_graph_may_name_a_queue_twice_but_on_one_task(sess):
    first, second = (gs.FIFOQueue(1, gs.int32, shared_name="twice") for _ in range(2))
    sess.run(first.enqueue(3))
    assert sess.run(second.dequeue()) == 3
    with gs.device("/job:ps"), pytest.raises(ValueError, match="on another task"):
        gs.FIFOQueue(1, gs.int32, shared_name="twice")


def test_a_pipeline_can_span_tasks(cluster_session):
    rows = np.arange(6 * 40_000, dtype=np.float32).reshape(6, -1)
    with gs.device("/job:ps"):
        [row] = gs.train.slice_input_producer([rows], num_epochs=1, shuffle=False)
    with gs.device("/job:worker/task:0"):
        batch = gs.train.batch([row + 1], 2, capacity=2)
    with gs.device("/job:worker/task:1"):
        batches = drained(cluster_session, batch * 2)
    np.testing.assert_array_equal(np.concatenate(batches), (rows + 1) * 2)


def test_automatic_placement_and_tracing_take_a_queue(cluster, fresh_graph):
    config = gs.ConfigProto(auto_placement=gs.AutoPlacement(), isolate_session_state=True)
    queue = gs.FIFOQueue(4, gs.float32, [[200, 200]])
    x = queue.dequeue()
    total = gs.add_n([gs.reduce_mean((x + n) @ x) for n in range(4)])
    traced, metadata = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE), gs.RunMetadata()
    with gs.Session(cluster.target, config=config) as session:
        session.run(queue.enqueue_many(gs.ones([2, 200, 200])))
        assert session.run(total) == session.run(total, None, traced, metadata) == 2000
    names = {node.node_name for own in metadata.step_stats.dev_stats for node in own.node_stats}
    assert x.op.name in names


@pytest.mark.slow
def test_a_monitored_session_restarts_its_runners_when_their_task_is_lost(fresh_graph):
    with gs.device("/job:worker"):
        numbers = gs.train.range_input_producer(100, num_epochs=1, shuffle=False)
        batch = gs.train.batch([numbers.dequeue()], 2, capacity=2)
    with (
        gs.LocalCluster({"worker": 1}) as cluster,
        gs.train.MonitoredTrainingSession(cluster.target) as session,
    ):
        assert [session.run(batch).tolist() for _ in range(2)] == [[0, 1], [2, 3]]
        restart(cluster, "/job:worker/task:0")
        again = session.run(batch).tolist()
    assert again == [0, 1]
