"""What each dataset yields, and what it refuses."""

import collections
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.datasets import drain, failing_at, one_shot, outcomes

import graphspan as gs

Dataset = gs.data.Dataset
Pair = collections.namedtuple("Pair", "left right")
INVALID, END = gs.errors.InvalidArgumentError, gs.errors.OutOfRangeError


@pytest.fixture
def session(fresh_graph):
    with gs.Session() as opened:
        yield opened


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: Dataset.range(5, 0, -2), [5, 3, 1]),
        (lambda: Dataset.range(2, 4, output_type=gs.float32).map(lambda x: x / 2), [1.0, 1.5]),
        (lambda: Dataset.from_tensors([1, 2]).repeat(2), [[1, 2], [1, 2]]),
        (lambda: Dataset.from_tensor_slices(["a", "bc", "d"]).batch(2), [[b"a", b"bc"], [b"d"]]),
        (lambda: Dataset.from_tensor_slices(gs.range(3) * 2), [0, 2, 4]),
        (lambda: Dataset.range(9).filter(lambda x: gs.equal(x % 4, 0)), [0, 4, 8]),
        (lambda: Dataset.range(9).skip(2).take(3), [2, 3, 4]),
        (lambda: Dataset.range(3).take(-1), [0, 1, 2]),
        (lambda: Dataset.range(3).take(0), []),
        (lambda: Dataset.range(3).skip(-1), []),
        (lambda: Dataset.range(8).shard(3, 1), [1, 4, 7]),
        (lambda: Dataset.range(0).repeat(), []),
        (lambda: Dataset.range(2).repeat().take(gs.constant(5)), [0, 1, 0, 1, 0]),
        (lambda: Dataset.range(9).prefetch(2).take(2).repeat(2), [0, 1, 0, 1]),
        (lambda: Dataset.range(3).prefetch(0).prefetch(gs.data.AUTOTUNE), [0, 1, 2]),
        (lambda: Dataset.range(30).map(lambda x: -x, 4), [-x for x in range(30)]),
        (lambda: Dataset.range(4).shuffle(1), [0, 1, 2, 3]),
        (lambda: Dataset.from_generator(range, gs.int32, args=[1, 3]).repeat(2), [1, 2, 1, 2]),
    ],
)
def test_elements(session, build, expected):
    assert drain(session, one_shot(build())) == expected


def test_nested_elements_keep_their_structure_types_and_shapes(session):
    rows = Dataset.from_tensor_slices({"z": np.ones((4, 3), "f4"), "a": ([1, 2, 3, 4], ["s"] * 4)})
    dataset = Dataset.zip(Pair(rows, Dataset.range(9))).batch(2, drop_remainder=True)
    iterator = dataset.make_one_shot_iterator()
    assert iterator.output_types == Pair({"z": gs.float32, "a": (gs.int32, gs.string)}, gs.int64)
    assert gs.data.get_output_shapes(dataset).left["z"].as_list() == [2, 3]
    first = session.run(iterator.get_next())
    assert first.right.tolist() == [0, 1]
    assert [part.tolist() for part in first.left["a"]] == [[1, 2], [b"s", b"s"]]
    # Only a plain tuple is unpacked, and a returned list becomes a tuple.
    sums = dataset.map(lambda pair: [pair.right, pair.right + 1]).map(lambda a, b: a + b)
    assert drain(session, one_shot(sums)) == [[1, 3], [5, 7]]


def test_generator_elements_are_converted_checked_and_copied(session):
    def rows():
        reused = np.zeros(2)
        for value in (1, 2):
            reused[:] = value
            yield Pair(reused, "text")
        yield [1, 2, 3], "too long"
        yield [3, 3], "last"

    dataset = Dataset.from_generator(rows, Pair(gs.float32, gs.string), Pair([2], []))
    element = one_shot(dataset.batch(2))
    first = session.run(element)
    assert_array_equal(first.left, np.array([[1, 1], [2, 2]], "f4"), strict=True)
    assert first.right.tolist() == [b"text"] * 2
    with pytest.raises(INVALID, match=r"expected shape \[2\]; got \[3\]"):
        session.run(element)


def test_shuffle_repeats_its_order_only_when_asked(session):
    def epochs(**options):
        dataset = Dataset.range(40).shuffle(40, **options).repeat(2).batch(40)
        iterator = dataset.make_initializable_iterator()
        element, runs = iterator.get_next(), []
        for _ in range(2):
            session.run(iterator.initializer)
            runs.append(drain(session, element))
        return runs

    first, second = epochs(seed=1)
    assert first == second and first[0] != first[1]
    first, second = epochs(reshuffle_each_iteration=False)
    assert first != second and first[0] == first[1]


def test_functions_use_captured_tensors_control_flow_and_python(session):
    limit = gs.placeholder(gs.int64, [])

    def work(x):
        total = gs.while_loop(lambda t: t < limit, lambda t: t + x, [x * 0])
        halved = gs.cond(total > 10, lambda: total // 2, lambda: total)
        return gs.py_func(lambda value: -value, [halved], gs.int64)

    iterator = Dataset.range(2, 6).map(work).make_initializable_iterator()
    element = iterator.get_next()
    for fed, expected in [(10, [-10, -6, -6, -10]), (3, [-4, -3, -4, -5])]:
        session.run(iterator.initializer, {limit: fed})
        assert drain(session, element) == expected


def test_seeded_random_ops_start_again_with_their_iterator(session):
    dataset = Dataset.range(5).map(lambda _: gs.random_uniform([], seed=1))
    iterator = dataset.make_initializable_iterator()
    expected = drain(session, one_shot(dataset))
    assert len(set(expected)) == 5
    for _ in range(2):
        session.run(iterator.initializer)
        assert drain(session, iterator.get_next()) == expected


def test_get_next_runs_once_for_each_iteration_and_only_in_the_branch_taken(session):
    iterator = Dataset.range(100).make_one_shot_iterator()
    zero = gs.constant(0, gs.int64)
    total = gs.while_loop(
        lambda n, _: n < 4, lambda n, total: (n + 1, total + iterator.get_next()), [0, zero]
    )[1]
    wanted = gs.placeholder(gs.bool, [])
    maybe = gs.cond(wanted, iterator.get_next, lambda: zero - 1)
    assert session.run(total) == 6
    assert [session.run(maybe, {wanted: fed}) for fed in (False, True)] == [-1, 4]


def test_a_dataset_ignores_the_branch_and_the_controls_that_it_is_made_under(session):
    count, wanted = gs.Variable(0), gs.placeholder(gs.bool, [])
    with gs.control_dependencies([count.assign_add(1)]):
        dataset = Dataset.range(3, 9)
    element = gs.cond(wanted, lambda: one_shot(dataset.map(gs.negative)), lambda: np.int64(0))
    session.run(count.initializer)
    assert [session.run(element, {wanted: fed}) for fed in (True, False, True)] == [-3, 0, -4]
    assert session.run(count) == 0


def test_an_initializer_keeps_its_own_copy_of_a_feed_and_a_fetch_is_the_callers(session):
    values, fed = gs.placeholder(gs.float64), np.ones(100_000)
    iterator = Dataset.from_tensors(values).repeat().make_initializable_iterator()
    element = iterator.get_next()
    session.run(iterator.initializer, {values: fed})
    fed[:] = 7
    session.run(element)[:] = 8
    assert session.run(element + 1).max() == 2
    assert session.run(element).max() == 1


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        (lambda d: d.prefetch(8), [0, 1, INVALID, 3, 4, 5, END]),
        (lambda d: d.map(lambda x: x, 3), [0, 1, INVALID, 3, 4, 5, END]),
        (lambda d: d.batch(2), [[0, 1], INVALID, [4, 5], END]),
        (lambda d: d.take(3), [0, 1, INVALID, 3, END]),
        (lambda d: d.skip(4), [INVALID, 4, 5, END]),
        (lambda d: d.shard(2, 1), [1, INVALID, 3, 5, END]),
        (lambda d: Dataset.zip(d, Dataset.range(4)).map(gs.add), [0, 2, INVALID, 6, END]),
    ],
)
def test_an_error_takes_the_place_of_its_element(session, then, expected):
    element = one_shot(then(Dataset.range(6).map(failing_at(2, ValueError))))
    assert outcomes(session, element, len(expected)) == expected


def test_stop_iteration_in_a_map_ends_the_dataset(session):
    element = one_shot(Dataset.range(6).map(failing_at(2, StopIteration)))
    assert outcomes(session, element, 4) == [0, 1, END, END]


@pytest.mark.parametrize(
    ("build", "line", "message"),
    [
        (lambda: Dataset.range(3).batch(0), "batch(0)", "batch_size must be at least 1"),
        (lambda: Dataset.range(0, 3, 0), "range(0, 3, 0)", "step must not be 0"),
        (lambda: Dataset.range(3).shard(2, 2), "shard(2, 2)", "less than num_shards"),
        (lambda: Dataset.range(3).shuffle(0), "shuffle(0)", "buffer_size must be at least 1"),
        (lambda: Dataset.range(3).prefetch(-2), "prefetch(-2)", "buffer_size must be at least 0"),
        (lambda: Dataset.range(3).map(gs.range).batch(2), "batch(2)", r"shapes \[0\] and \[1\]"),
        (lambda: Dataset.range(5, 6).map(lambda i: gs.gather([1], i)), "gather", "Gather"),
    ],
)
def test_a_failing_stage_names_the_users_line(session, build, line, message):
    with pytest.raises(INVALID, match=message) as raised:
        session.run(one_shot(build()))
    assert re.search(rf"created at: .*test_datasets.py:\d+ .*{re.escape(line)}", str(raised.value))


def test_an_initializer_checks_what_it_is_fed(session):
    rows = gs.placeholder(gs.int32, [None])
    iterator = Dataset.from_tensor_slices((rows, [1, 2])).make_initializable_iterator()
    with pytest.raises(INVALID, match="same first dimension"):
        session.run(iterator.initializer, {rows: [1]})


@pytest.mark.parametrize(
    ("build", "kind", "message"),
    [
        (lambda d: d.batch(2.5), TypeError, "batch_size"),
        (lambda d: d.take([1, 2]), ValueError, "count must be a scalar"),
        (lambda d: d.map(None), TypeError, "must be a function"),
        (lambda d: d.map(lambda x: None), ValueError, "must return a value"),
        (lambda d: d.map(lambda x: one_shot(d)), ValueError, "Dataset.zip"),
        (lambda d: d.filter(lambda x: x), ValueError, "scalar bool"),
        (lambda d: d.apply(lambda d: 1), TypeError, "must be a Dataset"),
        (lambda d: Dataset.zip((d, [1])), TypeError, "must be a Dataset"),
        (lambda d: Dataset.from_tensor_slices(1), ValueError, "first dimension"),
        (lambda d: Dataset.from_generator(iter([]), gs.int32), TypeError, "must be a function"),
        (lambda d: d.make_one_shot_iterator().initializer, ValueError, "no initializer"),
        (lambda d: one_shot(d.take(gs.placeholder(gs.int64) + 1)), ValueError, "Placeholder"),
        (lambda d: one_shot(d.map(gs.Variable(np.int64(1)).assign)), ValueError, "VariableV2"),
        (lambda d: list(d), RuntimeError, "Session.run"),
    ],
)
def test_bad_input_is_refused_while_building(fresh_graph, build, kind, message):
    with pytest.raises(kind, match=message):
        build(Dataset.range(3))


def test_device_scopes_that_cannot_act_warn(fresh_graph):
    def elsewhere(x):
        with gs.device("/job:worker"):
            return x + 1

    with gs.device("/job:ps"):
        dataset = Dataset.range(3)
    with pytest.warns(UserWarning, match="runs on its pipeline's device"):
        dataset.map(elsewhere)
    with gs.device("/job:worker/task:1"):
        with pytest.warns(UserWarning, match="copy_to_device"):
            batches = dataset.batch(2)
        assert one_shot(batches).device == "/job:ps"


@pytest.mark.parametrize(
    "stage",
    [
        lambda dataset: dataset.map(lambda value: value),
        lambda dataset: Dataset.zip((dataset,)).map(lambda value: value),
        lambda dataset: dataset.apply(gs.data.experimental.copy_to_device("/cpu:0")),
    ],
)
def test_a_long_chain_of_stages_yields_its_elements_and_errors(session, stage, capfd):
    dataset = Dataset.range(3).map(failing_at(1, ValueError))
    for _ in range(400):
        dataset = stage(dataset)
    assert outcomes(session, one_shot(dataset), 4) == [0, INVALID, 2, END]
    assert not capfd.readouterr().err
