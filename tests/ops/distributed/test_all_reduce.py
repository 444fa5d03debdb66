"""The all-reduce algorithms, and `gs.all_reduce` in front of them."""

import collections

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import meshes
from support.described import Described, worker, workers
from support.op_checks import sample

import graphspan as gs
from graphspan.master.placing.estimates import Estimator
from graphspan.ops.distributed.exchange import MAX_GROUP, reduce_among

pytestmark = pytest.mark.usefixtures("fresh_graph")

HOSTS = {
    "one host": lambda count: [0] * count,
    "a host each": lambda count: list(range(count)),
    "pairs": lambda count: [index // 2 for index in range(count)],
    "two hosts, in turn": lambda count: [index % 2 for index in range(count)],
    "one apart": lambda count: [index == 1 for index in range(count)],
    "not known": lambda count: None,
}
SMALL, LARGE = (3, 5), (61, 43)


def reduced(arrays, ufunc, hosts, known=True):
    """Run the kernels at once. Returns the results, and the bytes between each pair of devices."""
    sent = collections.Counter()

    def emit(device, op, inputs):
        for source, array in inputs:
            if source != device:
                sent[source, device] += array.nbytes
        results = op.kernel(np, *(array for _, array in inputs))
        return [(device, own) for own in (results if isinstance(results, list) else [results])]

    spec = gs.Spec(gs.float32, arrays[0].shape if known else None)
    devices, results = zip(
        *reduce_among([*enumerate(arrays)], spec, ufunc, hosts, emit), strict=True
    )
    assert devices == tuple(range(len(arrays)))
    return results, sent


@pytest.mark.parametrize("layout", HOSTS)
@pytest.mark.parametrize("ufunc", ["add", "minimum", "maximum"])
def test_every_device_gets_the_same_bits(layout, ufunc):
    for count in range(3, 21):
        for shape, known in [(SMALL, True), (LARGE, True), (SMALL, False), ((0, 2), False)]:
            arrays = sample(count, *shape, dtype=np.float32)
            results, _ = reduced(arrays, ufunc, HOSTS[layout](count), known)
            assert_allclose(results[0], getattr(np, ufunc).reduce(arrays), atol=1e-5, strict=True)
            assert len({own.tobytes() for own in results}) == 1


@pytest.mark.parametrize("layout", ["a host each", "pairs", "two hosts, in turn", "one apart"])
def test_the_least_passes_between_hosts(layout):
    for count in range(3, 21):
        hosts, arrays = HOSTS[layout](count), sample(count, *LARGE, dtype=np.float32)
        _, sent = reduced(arrays, "add", hosts)
        between = sum(nbytes for (a, b), nbytes in sent.items() if hosts[a] != hosts[b])
        assert between == 2 * (len(set(hosts)) - 1) * arrays[0].nbytes, count


@pytest.mark.parametrize("count", range(3, 21))
def test_without_groups_each_device_sends_its_share_and_the_order_is_that_of_the_terms(count):
    arrays = sample(count, count, 400, dtype=np.float32)
    results, sent = reduced(arrays, "add", None)
    assert set(sent.values()) == {2 * arrays[0].nbytes // count}
    assert_array_equal(results[0], sum(arrays))


@pytest.mark.parametrize("layout", [name for name in HOSTS if name != "not known"])
def test_no_device_of_a_large_mesh_hears_from_all_the_others(layout):
    _, sent = reduced(sample(64, *SMALL, dtype=np.float32), "add", HOSTS[layout](64))
    assert max(collections.Counter(target for _, target in sent).values()) <= 2 * MAX_GROUP


def on_each(count, build):
    results = []
    for index in range(count):
        with gs.device(f"/cpu:{index}"):
            results.append(build(index))
    return results


@pytest.mark.parametrize("shape", [SMALL, LARGE])
def test_explain_lists_each_call_with_the_bytes_of_its_transfers(shape):
    fed = on_each(3, lambda index: gs.placeholder(gs.float32, [None, shape[1]]))
    first = gs.all_reduce(fed, name="first")
    second = gs.all_reduce(first[:2], name="second")
    with meshes.session() as session:
        plan = session.explain([first, second], dict.fromkeys(fed, np.ones(shape)))
        assert [own.wire_bytes for own in session.explain(second).collectives] == [None, None]
    nbytes = 4 * np.prod(shape)
    assert [own[:3] for own in plan.collectives] == [
        ("all-reduce", "first", 4 * nbytes),
        ("all-reduce", "second", 2 * nbytes),
    ]
    assert all("test_all_reduce.py" in own.origin for own in plan.collectives)


@pytest.mark.parametrize("shape", [SMALL, LARGE])
@pytest.mark.parametrize("hosts", ["aabb", "abab", "aabbcc", "abbb", "abcd"])
def test_a_call_sends_the_least_between_hosts(hosts, shape):
    fed = []
    for index in range(len(hosts)):
        with gs.device(worker(index)):
            fed.append(gs.placeholder(gs.float32, shape) + 1)
    tasks = [task for host in hosts for task in workers(1, host=host)]
    config = gs.ConfigProto(graph_options=gs.GraphOptions(enable_bfloat16_sendrecv=True))
    plan = Described(tasks, None, config).explain(gs.all_reduce(fed, name="sum"))
    host_of = {worker(index): host for index, host in enumerate(hosts)}
    between = sum(t.wire_bytes for t in plan.transfers if host_of[t.source] != host_of[t.target])
    count, nbytes = len(set(hosts)), 4 * np.prod(shape)
    assert between // nbytes == (count - 1) * (count if shape == SMALL else 2)
    [row] = plan.collectives
    assert (row.kind, row.name) == ("all-reduce", "sum")


@pytest.mark.parametrize("shape", [SMALL, LARGE, (0, 2)])
@pytest.mark.parametrize("is_known", [True, False])
def test_a_call_over_shared_hosts_gives_the_sum_in_a_loop_too(monkeypatch, shape, is_known):
    monkeypatch.setattr(Estimator, "host_of", lambda self, device: int(device[-1]) // 2)
    arrays = sample(6, *shape, dtype=np.float32)
    fed = on_each(6, lambda index: gs.placeholder(gs.float32, shape if is_known else None))
    sums, feeds = gs.all_reduce(fed), dict(zip(fed, arrays, strict=True))

    def body(i, *terms):
        return i + 1, *gs.all_reduce(on_each(6, lambda index: terms[index] + fed[index]))

    looped = gs.while_loop(lambda i, *_: i < 2, body, (0, *fed))[3]
    with meshes.session() as session:
        results = session.run(sums, feeds)
        assert_array_equal(results, [sum(a + b for a, b in arrays.reshape(3, 2, *shape))] * 6)
        assert_array_equal(session.run(sums[5], feeds), results[0])
        assert_allclose(session.run(looped, feeds), 13 * results[0], atol=1e-4)
        assert_array_equal(session.run(gs.gradients(sums, fed[1])[0], feeds), np.full(shape, 6))
        if not is_known:
            with pytest.raises(gs.errors.InvalidArgumentError, match="shape"):
                session.run(sums[4], feeds | {fed[3]: arrays[3].T})


@pytest.mark.parametrize("length", [1, 5000])
def test_no_host_rounds_its_share_of_a_float16_sum(monkeypatch, length):
    monkeypatch.setattr(Estimator, "host_of", lambda self, device: int(device[-1]) // 2)
    terms = [[60000, 2048], [60000, 1], [-60000, -2048], [-60000, 0]]
    arrays = np.tile(np.array(terms, np.float16), length)
    fed = on_each(4, lambda index: gs.placeholder(gs.float16, arrays.shape[1:]))
    with meshes.session() as session:
        results = session.run(gs.all_reduce(fed), dict(zip(fed, arrays, strict=True)))
    assert_array_equal(results, np.tile([0, 1], (4, length)))


def test_the_gradients_of_an_embedding_stay_sparse(cluster_session):
    ids = np.random.default_rng(0).integers(0, 50, (2, 16))
    tables, gradients = [], []
    for task, own in enumerate(ids):
        with gs.device(f"/job:worker/task:{task}"):
            tables.append(gs.Variable(gs.ones([50_000, 64])))
            picked = gs.gather(tables[-1], gs.Variable(own.astype([np.int32, np.int64][task])))
            gradients += gs.gradients(gs.reduce_sum(picked**2), tables[-1])
    sums = gs.all_reduce(gradients)
    optimizer = gs.train.GradientDescentOptimizer(0.5)
    step = optimizer.apply_gradients(zip(sums, tables, strict=True))
    plan = cluster_session.explain(sums)
    assert all(isinstance(total, gs.IndexedSlices) for total in sums)
    assert [own.wire_bytes for own in plan.collectives] == [32 * (64 * 4 + 8)]
    assert sum(own.wire_bytes for own in plan.transfers) == 32 * (64 * 4 + 8)
    cluster_session.run(gs.global_variables_initializer())
    cluster_session.run(step)
    expected = 1 - np.bincount(ids.ravel(), minlength=60)
    assert_array_equal(cluster_session.run([table[:60, 3] for table in tables]), [expected] * 2)


def slices(rows, dense_shape=(5, 2)):
    return gs.IndexedSlices(gs.constant(sample(len(rows), 2)), np.array(rows, int), dense_shape)


def test_slices_sum_as_their_dense_tensors_do():
    terms = on_each(3, lambda index: slices([[4, 0, 4], [], [0]][index]))
    dense = gs.add_n([gs.convert_to_tensor(term) for term in terms])
    sparse, mixed = gs.all_reduce(terms), gs.all_reduce([*terms[:2], terms[2] + 0])
    values = [term.values for term in terms]
    gradients = [gs.gradients(gs.sin(total), values) for total in (dense, sparse[1])]
    with meshes.session() as session:
        for total in [*map(gs.convert_to_tensor, sparse), *mixed]:
            assert_allclose(*session.run([total, dense]))
        for expected, actual in zip(*session.run(gradients), strict=True):
            assert_allclose(actual, expected, strict=True)


def test_a_sparse_gradient_passes_through_a_sum_of_whole_tensors():
    tables = on_each(2, lambda index: gs.Variable(gs.ones([5, 2])))
    gradients = gs.gradients(gs.gather(gs.all_reduce(tables)[0], [1]), tables)
    assert all(isinstance(own, gs.IndexedSlices) for own in gradients)


def test_slices_of_different_shapes_are_refused():
    with pytest.raises(ValueError, match="compatible"):
        gs.all_reduce([slices([1]), slices([1], (6, 2))])
    with pytest.raises(TypeError):
        gs.all_reduce([slices([1]), gs.IndexedSlices([[1, 2]], [0], (5, 2))])
    shape, rows = gs.placeholder(gs.int64, [2]), gs.placeholder(gs.float64)
    total = gs.all_reduce([slices([1]), gs.IndexedSlices(rows, [0], shape)])[1]
    with meshes.session() as session:
        for feeds in [{shape: (6, 2), rows: [[1, 2]]}, {shape: (5, 2), rows: [[1]]}]:
            with pytest.raises(gs.errors.InvalidArgumentError, match="shape"):
                session.run(total, feeds)
