"""Iterators that read from several datasets."""

import numpy as np
import pytest
from support.clusters import PS, WORKER1
from support.datasets import drain, outcomes, process_id

import graphspan as gs

Dataset, Iterator = gs.data.Dataset, gs.data.Iterator
INVALID = gs.errors.InvalidArgumentError


@pytest.fixture
def session(fresh_graph):
    with gs.Session() as opened:
        yield opened


def test_each_initializer_starts_its_own_dataset_afresh(session):
    end = gs.placeholder(gs.int64, [])
    training, validation = Dataset.range(5).batch(2), Dataset.range(10, end).batch(3, True)
    iterator = Iterator.from_structure(
        training.output_types, training.output_shapes, output_classes=training.output_classes
    )
    batch = iterator.get_next()
    train, validate = map(iterator.make_initializer, (training, validation))
    assert batch.shape.as_list() == [None]
    assert outcomes(session, batch, 1) == [gs.errors.FailedPreconditionError]
    session.run(train)
    assert outcomes(session, batch, 1) == [[0, 1]]
    session.run(validate, {end: 14})
    assert drain(session, batch) == [[10, 11, 12]]
    session.run(train)
    assert drain(session, batch) == [[0, 1], [2, 3], [4]]


def test_elements_keep_their_structure(session):
    iterator = Iterator.from_structure(({"a": gs.int32, "b": gs.string}, gs.float32))
    session.run(iterator.make_initializer(Dataset.from_tensors(({"b": "x", "a": 1}, 2.0))))
    assert session.run(iterator.get_next()) == ({"a": 1, "b": b"x"}, 2.0)


@pytest.mark.parametrize(
    ("element", "kind"), [([1.0, 2.0], TypeError), ([1, 2, 3], TypeError), ((1, 2), ValueError)]
)
def test_a_dataset_that_does_not_fit_is_refused(fresh_graph, element, kind):
    iterator = Iterator.from_structure(gs.int32, [2])
    with pytest.raises(kind, match="the iterator was made for"):
        iterator.make_initializer(Dataset.from_tensors(element))
    with pytest.raises(ValueError, match="make_initializer"):
        _ = iterator.initializer


def test_a_shape_that_only_a_step_can_tell_is_checked(session):
    iterator = Iterator.from_structure(gs.int64, [2])
    session.run(iterator.make_initializer(Dataset.range(3).batch(2)))
    assert outcomes(session, iterator.get_next(), 2) == [[0, 1], INVALID]


def test_a_datasets_own_iterator_takes_another_only_if_it_promises_as_much(session):
    iterator = Dataset.range(4).batch(2, True).make_initializable_iterator()
    session.run(iterator.make_initializer(Dataset.range(5, 7).batch(2, True)))
    assert drain(session, iterator.get_next()) == [[5, 6]]
    with pytest.raises(TypeError, match="from_structure"):
        iterator.make_initializer(Dataset.range(3).batch(2))


def test_string_handles_switch_without_losing_the_place(session):
    handle = gs.placeholder(gs.string, [])
    element = Iterator.from_string_handle(handle, gs.int64, []).get_next()
    sources = [
        Dataset.range(3).make_one_shot_iterator(),
        Dataset.range(10, 13).make_initializable_iterator(),
        Dataset.from_tensors(1.5).make_one_shot_iterator(),
    ]
    low, high, floats = session.run([source.string_handle() for source in sources])
    session.run(sources[1].initializer)
    assert [session.run(element, {handle: h}) for h in (low, high, low, high)] == [0, 10, 1, 11]
    for wrong, words in [(floats, "was made for"), ("training", "string_handle")]:
        with pytest.raises(INVALID, match=words):
            session.run(element, {handle: wrong})


def test_each_dataset_runs_on_the_task_that_it_asks_for(cluster, cluster_session):
    with gs.device(WORKER1):
        iterator = Iterator.from_structure(gs.int64)
    pids = {task.name: task.pid for task in cluster.tasks()}
    for device, task in [(PS, PS), ("", WORKER1), (WORKER1, WORKER1)]:
        with gs.device(device):
            dataset = Dataset.from_tensors(np.int64(0)).map(lambda _: process_id())
        cluster_session.run(iterator.make_initializer(dataset))
        assert drain(cluster_session, iterator.get_next()) == [pids[task]]
