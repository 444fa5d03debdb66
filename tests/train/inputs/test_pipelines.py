"""Producers, batches, and the threads that fill their queues."""

import numpy as np
import pytest
from support.queues import drained

import graphspan as gs
from graphspan import errors


def counted(limit, epochs=1):
    return gs.train.range_input_producer(limit, epochs, shuffle=False).dequeue()


def test_each_epoch_has_every_row_in_its_own_order(sess):
    rows = gs.train.slice_input_producer([np.arange(20), -np.arange(20)], num_epochs=2, seed=1)
    first, second = np.reshape(drained(sess, rows), (2, 20, 2)).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == [[n, -n] for n in range(20)]


@pytest.mark.parametrize(("smaller", "rest"), [(False, []), (True, [[6]])])
def test_the_last_batch_is_dropped_or_smaller(sess, smaller, rest):
    batch = gs.train.batch({"n": counted(7)}, 3, allow_smaller_final_batch=smaller)
    assert batch["n"].shape.as_list() == [None if smaller else 3]
    assert [own["n"].tolist() for own in drained(sess, batch)] == [[0, 1, 2], [3, 4, 5], *rest]


def test_dynamic_pad(sess):
    row = gs.range(counted(4)) + 1
    with pytest.raises(ValueError, match="dynamic_pad=True"):
        gs.train.batch([row], 2)
    batches = drained(sess, gs.train.batch([row], 2, dynamic_pad=True))
    assert [own.tolist() for own in batches] == [[[0], [1]], [[1, 2, 0], [1, 2, 3]]]


@pytest.mark.parametrize(
    "batch",
    [
        lambda a, b: gs.train.batch_join([[a], [b]], 4, capacity=3),
        lambda a, b: gs.train.shuffle_batch_join([[a], [b]], 4, 9, 5),
        lambda a, b: gs.train.shuffle_batch([[a, b]], 4, 9, 5, enqueue_many=True),
    ],
)
def test_every_example_of_every_source_arrives_once(sess, batch):
    batches = drained(sess, batch(counted(20), counted(20) + 20))
    assert sorted(np.concatenate(batches)) == list(range(40))


def test_a_stop_ends_the_threads_of_an_endless_input(sess):
    batch, coord = gs.train.batch([counted(3, None)], 2, num_threads=3), gs.train.Coordinator()
    threads = gs.train.start_queue_runners(sess, coord)
    assert gs.train.queue_runner.start_queue_runners(sess, coord) == []
    assert set(sess.run(batch)) <= {0, 1, 2}
    coord.request_stop()
    coord.join()
    assert not any(thread.is_alive() for thread in threads)


def test_threads_without_a_coordinator_end_quietly_with_their_session(sess, caplog):
    batch = gs.train.batch([counted(3, None)], 2)
    threads = gs.train.start_queue_runners(sess)
    assert sess.run(batch).tolist() == [0, 1]
    sess.close()
    for thread in threads:
        thread.join()
    assert not caplog.messages


def test_a_runner_that_fails_closes_its_queue_and_says_why(sess, caplog):
    batch = gs.train.batch([counted(3)], 2)
    threads = gs.train.start_queue_runners(sess)
    with pytest.raises(errors.OutOfRangeError):
        sess.run(batch)
    for thread in threads:
        thread.join()
    assert "run local_variables_initializer()" in caplog.text


def test_a_monitored_session_trains_until_the_input_ends(fresh_graph):
    total = gs.Variable(0)
    add = total.assign_add(gs.reduce_sum(gs.train.batch([counted(4, 3)], 2)))
    with gs.train.MonitoredTrainingSession() as session:
        while not session.should_stop():
            last = session.run(add)
    assert last == 18


def test_a_monitored_session_raises_the_error_of_a_runner(fresh_graph):
    batch = gs.train.batch([gs.check_numerics(gs.log(gs.to_float(counted(4))), "bad example")], 2)
    with (
        pytest.raises(errors.InvalidArgumentError, match="bad example"),
        gs.train.MonitoredSession() as session,
    ):
        session.run(batch)


def test_a_supervisor_starts_and_stops_the_runners(fresh_graph):
    batch, _ = gs.train.batch([counted(4, 50)], 2), gs.Variable(0)
    with gs.train.Supervisor().managed_session() as session:
        assert session.run(batch).tolist() == [0, 1]


def test_an_empty_input_is_refused(sess, tmp_path):
    with pytest.raises(ValueError, match="list is empty"):
        gs.train.string_input_producer([])
    names = gs.train.string_input_producer(gs.train.match_filenames_once(str(tmp_path / "*")))
    with pytest.raises(errors.InvalidArgumentError, match=r"input_producer.* is empty"):
        drained(sess, names.dequeue())


def test_a_var_len_feature_is_batched_by_its_values(sess):
    example = gs.train.Example()
    example.features.feature["x"].int64_list.value.extend([4, 5])
    [x] = gs.parse_single_example(
        example.SerializeToString(), {"x": gs.VarLenFeature(gs.int64)}
    ).values()
    with pytest.raises(TypeError, match=r"VarLenFeature.*dynamic_pad=True"):
        gs.train.batch([x], 2)
    batch = gs.train.batch([gs.train.limit_epochs(x.values, 2)], 2, dynamic_pad=True)
    assert np.array(drained(sess, batch)).tolist() == [[[4, 5], [4, 5]]]
