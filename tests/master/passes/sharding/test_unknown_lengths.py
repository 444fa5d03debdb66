"""Split axes whose lengths, and shifts whose sizes, only the running step knows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import meshes
from support.op_checks import sample

import graphspan as gs
from graphspan.ops.array.keeping_reshape import keeping_reshape
from graphspan.ops.array.padding import pad_or_crop
from graphspan.ops.nn.windows.convolution import convolve
from graphspan.ops.nn.windows.pooling import pool_average, pool_max

LINE, GRID = meshes.mesh_of(a=3), meshes.mesh_of(a=2, b=3)
# The line's devices but the first, which also hands out the parts.
SOURCES = "CPU:1", "CPU:2"


class Hidden:
    """The first rows and columns of an array, as many as the values of feeds say."""

    def __init__(self, array, axes=(0,)):
        self.counts = gs.placeholder(gs.int32, [len(axes)])
        self.tensor = gs.constant(array)
        for at, axis in enumerate(axes):
            mask = gs.range(array.shape[axis]) < self.counts[at]
            self.tensor = gs.boolean_mask(self.tensor, mask, axis=axis)


def with_gradients(y, *xs):
    return [y, *map(gs.convert_to_tensor, gs.gradients(gs.sin(y), list(xs)))]


def assert_agree(session, sharded, plain, feeds):
    """The same values, or both fail."""
    try:
        expected = session.run(plain, feeds)
    except gs.errors.InvalidArgumentError:
        with pytest.raises(gs.errors.InvalidArgumentError):
            session.run(sharded[0], feeds)
        return
    for actual, want in zip(session.run(sharded, feeds), expected, strict=True):
        assert_allclose(actual, want, 1e-9, 1e-12, strict=True, err_msg=str(feeds.values()))


def moved_bytes(session, fetches, feeds):
    """What the `SOURCES` send to other devices."""
    metadata = gs.RunMetadata()
    session.run(fetches, feeds, gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE), metadata)
    transfers = gs.timeline.Timeline(metadata.step_stats).transfers
    return sum(t.wire_bytes for t in transfers if "CPU" in t.target and t.source[-5:] in SOURCES)


BROADCASTS = {
    "product": lambda x, y: x * y,
    "chain": lambda x, y: (x + y) * x - y,
    "where": lambda x, y: gs.where_v2(x > 0, x, y),
    "matmul": lambda x, y: x[:, :, None] @ y[:, None],
    "einsum": lambda x, y: gs.einsum("ij,ik->jk", x, y),
    "broadcast_to": lambda x, y: gs.broadcast_to(x, gs.shape(y)) * y,
    "add_n": lambda x, y: gs.add_n([x, y]),
}


@pytest.mark.parametrize("other", ["split", "whole"])
@pytest.mark.parametrize("name", BROADCASTS)
def test_a_length_that_turns_out_to_be_one_is_broadcast(name, other):
    x, y = Hidden(sample(7, 2)), Hidden(sample(7, 2, seed=1))
    parts = [meshes.split(own.tensor, LINE.split("a")) for own in (x, y)]
    given = parts[0], parts[1] if other == "split" else y.tensor
    sharded, plain = (
        with_gradients(BROADCASTS[name](*own), *own) for own in (given, (x.tensor, y.tensor))
    )
    with meshes.session() as session:
        for a, b in (1, 7), (7, 1), (1, 1), (1, 2), (1, 3), (1, 0), (0, 1), (5, 5), (3, 6), (2, 3):
            assert_agree(session, sharded, plain, {x.counts: [a], y.counts: [b]})


def test_a_last_batch_of_one_row_is_broadcast_against_a_known_length():
    rows, table = sample(5, 2), sample(4, 2, seed=1)
    batch = gs.data.Dataset.from_tensor_slices(rows).batch(4).make_one_shot_iterator().get_next()
    y = gs.shard(batch, LINE.split("a")) - meshes.split(table, LINE.split("a"))
    with meshes.session() as session:
        assert_array_equal(session.run(y), rows[:4] - table)
        assert_array_equal(session.run(y), rows[4:] - table)


def test_both_axes_of_a_grid_are_broadcast():
    x, y = (Hidden(sample(5, 5, seed=seed), (0, 1)) for seed in (0, 1))
    parts = [meshes.split(own.tensor, GRID.split("a", "b")) for own in (x, y)]
    sharded, plain = (with_gradients(a * b, a, b) for a, b in (parts, (x.tensor, y.tensor)))
    with meshes.session() as session:
        for a, b in ([1, 1], [5, 4]), ([1, 5], [4, 1]), ([3, 1], [3, 2]):
            assert_agree(session, sharded, plain, {x.counts: a, y.counts: b})


def windows(pool, *arguments, **options):
    return lambda x, at: pool(x[None, :, :, None], *arguments, channels_last=True, **options)


def convolution(window, *arguments):
    def build(x, at):
        filters = gs.constant(sample(*window, 1, 2, seed=1), name="filters")
        gs.add_to_collection("filters", filters)
        return convolve(x[None, :, :, None], filters, *arguments, channels_last=True)

    return build


def ranked(x, k):
    """With ties, of which the first has to win."""
    values, indices = gs.nn.top_k(gs.transpose(x + gs.stop_gradient(gs.round(x) - x)), k)
    return values + gs.cast(indices, x.dtype)


# Each takes a matrix and a fed integer.
NEAR = {
    "roll": lambda x, at: gs.roll(x, at, 0),
    "roll-both": lambda x, at: gs.roll(x, [at, -1, 2], [0, 1, -2]),
    "roll-fed-axis": lambda x, at: gs.roll(x, [3, at], [at - 2, -2]),
    "roll-static": lambda x, at: gs.roll(x, -2, 0),
    "stencil": lambda x, at: x[2:] - x[:-2] * x[1:-1],
    "strides": lambda x, at: x[1::3, None, 1:],
    "fed-bounds": lambda x, at: x[at:-1:2],
    "fed-step": lambda x, at: x[1::at, at:],
    "flatten": lambda x, at: gs.reshape(x, [-1]),
    "regroup": lambda x, at: gs.reshape(x[1:], [-1, 2]),
    "divide": lambda x, at: gs.reshape(x[:-1], [-1, at, gs.shape(x)[1]]),
    "fed-shape": lambda x, at: gs.reshape(x, [gs.shape(x)[0], at, -1]),
    "keeping": lambda x, at: keeping_reshape(x, [0, -1, 1]),
    "box": lambda x, at: gs.slice(x, [2, 0], [-1, 2]),
    "fed-box": lambda x, at: gs.slice(x, [at, 0], [-1, -1]),
    "pad": lambda x, at: gs.pad(x, [[2, 3], [1, 0]], constant_values=7),
    "fed-pad": lambda x, at: gs.pad(x, [[at, -gs.shape(x)[0] % 8], [1, at]], constant_values=7),
    "concat": lambda x, at: gs.concat([x[:1], x, 2 * x[-2:]], 0),
    "reflect": lambda x, at: gs.pad(x, [[2, 1], [0, 1]], "REFLECT"),
    "symmetric": lambda x, at: gs.pad(x, [[0, 3], [1, 1]], "SYMMETRIC"),
    "edge": lambda x, at: gs.pad(x, [[3, 0], [0, 0]], "EDGE"),
    "same": convolution((3, 2), [1, 1], None, "SAME"),
    "strided": convolution((4, 1), [3, 2], None, "SAME"),
    "sparse-steps": convolution((1, 1), [3, 1], None, "SAME_LOWER"),
    "dilated": convolution((2, 2), [2, 1], [3, 1], [(4, 1), (0, 1)]),
    "max-pool": windows(pool_max, (3, 2), [2, 1], None, "SAME"),
    "valid-pool": windows(pool_max, (3, 1), [2, 2]),
    "average": windows(pool_average, (4, 2), [3, 1], None, "SAME"),
    "overhang": windows(pool_average, (3, 1), [2, 1], None, [(1, 1), (0, 0)], True, True),
}
FAR = {
    "reversed": lambda x, at: x[::-2, ::-1],
    "fed-steps": lambda x, at: x[at::-at, ::at],
    "three-rows": lambda x, at: gs.reshape(x, [3, -1]),
    "head": lambda x, at: x[:at],
    "joined": lambda x, at: gs.concat([x, x * x], 0),
    "halves": lambda x, at: gs.multiply(*gs.split(x, 2)),
    "pieces": lambda x, at: gs.split(x, [at, 3, -1])[1],
    "known-box": lambda x, at: gs.slice(x, [at, 0], [5, -1]),
    "reverse": lambda x, at: gs.reverse(x, [0, -1]),
}
# They take or make a few rows, wherever those lie.
PICKS = {
    "last": lambda x, at: x[-1],
    "fed-row": lambda x, at: x[at, 1:],
    "element": lambda x, at: x[None, at, -2],
    "wrap": lambda x, at: gs.pad(x, [[1, 2], [0, 0]], "WRAP"),
    "wide-wrap": lambda x, at: gs.pad(x, [[5, 0], [0, 3]], "WRAP"),
    "cropped-wrap": lambda x, at: pad_or_crop(x, [[-2, 3], [0, 0]], "WRAP", 0),
    "fed-reflect": lambda x, at: gs.pad(x, [[at, 1], [0, 1]], "REFLECT"),
    "fed-symmetric": lambda x, at: gs.pad(x, [[0, at], [at, 0]], "SYMMETRIC"),
    "fed-edge": lambda x, at: pad_or_crop(x, [[at, 2], [-1, at]], "EDGE", 0),
    "fed-wrap": lambda x, at: gs.pad(x, [[at, at], [1, 0]], "WRAP"),
    "fed-mirrors": lambda x, at: pad_or_crop(x, [[-1, at], [at, 0]], "REFLECT", 0),
    "gather": lambda x, at: gs.gather(x, [[at, 0], [gs.shape(x)[0] - 1, 0]]),
    "gather-one": lambda x, at: gs.gather(x, at),
    "gather-none": lambda x, at: gs.gather(x, np.zeros(0, np.int32)),
    "gather-nd": lambda x, at: gs.gather_nd(x, [[at, 1], gs.shape(x) - 1]),
    "scatter-nd": lambda x, at: x * gs.scatter_nd([[at, 1], [0, 0]], [2.0, x[0, 0]], gs.shape(x)),
    "segments": lambda x, at: x * gs.unsorted_segment_sum(x[:2], [at, 1], gs.shape(x)[0]),
    "top-k": lambda x, at: ranked(x, 3),
    "fed-top-k": lambda x, at: ranked(x, at),
    "argmax": lambda x, at: x[:1] * gs.cast(gs.argmax(gs.round(x)), x.dtype),
    "argmin": lambda x, at: x[:1] * gs.cast(gs.argmin(x, 0, output_type=gs.int32), x.dtype),
}


def built(build, x, at):
    y = build(x, at)
    return with_gradients(y, x, *gs.get_collection("filters")[-1:])


@pytest.mark.parametrize("sharding", [LINE.split("a"), GRID.split("b", "a")], ids=["line", "grid"])
@pytest.mark.parametrize("name", NEAR | FAR | PICKS)
def test_it_gives_the_unsharded_result_at_any_length(name, sharding):
    x, at = Hidden(sample(47, 15), range(len(sharding.axes))), gs.placeholder(gs.int32, [])
    given = meshes.split(x.tensor, sharding), x.tensor
    sharded, plain = (built((NEAR | FAR | PICKS)[name], own, at) for own in given)
    sizes = (47, 15, 2), (46, 14, -1), (45, 3, 50), (20, 2, -21), (8, 9, 7), (4, 5, 0), (2, 2, 1)
    with meshes.session() as session:
        for *counts, value in (*sizes, (1, 3, -1), (0, 2, 0)):
            assert_agree(
                session, sharded, plain, {x.counts: counts[: len(sharding.axes)], at: value}
            )


@pytest.mark.parametrize("name", NEAR)
def test_only_halos_move(name):
    array = sample(900, 8)
    x, at = Hidden(array), gs.placeholder(gs.int32, [])
    fetches, feeds = built(NEAR[name], meshes.split(x.tensor, LINE.split("a")), at), {at: 2}
    feeds[x.counts] = [899]
    with meshes.session() as session:
        assert "all-gather" not in meshes.kinds(session.explain(fetches, feeds))
        assert 0 < moved_bytes(session, fetches, feeds) < 0.1 * array.nbytes


@pytest.mark.parametrize("name", PICKS)
def test_only_the_rows_that_are_picked_move(name):
    array = sample(900, 8)
    x, at = Hidden(array), gs.placeholder(gs.int32, [])
    parts = meshes.split(x.tensor, LINE.split("a"))
    y, dx = built(PICKS[name], parts, at)
    fetches, feeds = [y, dx * parts], {at: 2, x.counts: [899]}
    with meshes.session() as session:
        assert moved_bytes(session, fetches, feeds) < 0.1 * array.nbytes
        assert session.explain(fetches, feeds).shardings[dx.op.name] == LINE.split("a")


@pytest.mark.parametrize("length", ["known", "unknown"])
def test_a_loop_over_the_split_rows_adds_each_gradient_to_its_part(length):
    array, hidden = sample(7, 2), Hidden(sample(7, 2))
    x = meshes.split(array if length == "known" else hidden.tensor, LINE.split("a"))
    _, total = gs.while_loop(
        lambda i, _: i < 3, lambda i, total: (i + 1, total + x[i] * x[-1 - i]), (0, np.zeros(2))
    )
    [dx] = gs.gradients(total, x)
    fetches, feeds = [dx, x - dx], {hidden.counts: [7]}
    with meshes.session() as session:
        actual = session.run(fetches, feeds)[0]
        assert session.explain(fetches, feeds).shardings[dx.op.name] == LINE.split("a")
    assert_allclose(actual, array[::-1] * (np.arange(7) != 3)[:, None])


def test_the_float16_gradient_of_a_broadcast_row_is_rounded_once():
    terms = np.array([[60000, 60000, 2048, 0, -60000, -60000], [2048, 1, -2048, 0, 0, 0]]).T
    row, dy = Hidden(np.ones((6, 2), np.float16)), Hidden(terms.astype(np.float16))
    x, y = (meshes.split(own.tensor, LINE.split("a")) for own in (row, dy))
    with meshes.session() as session:
        [dx] = session.run(gs.gradients(x + y, x, y), {row.counts: [1], dy.counts: [6]})
    assert_array_equal(dx, np.array([[2048, 1]], np.float16), strict=True)


@pytest.mark.parametrize(
    "name",
    ["fed-bounds", "fed-box", "fed-step", "roll-fed-axis", "fed-reflect", "fed-edge", "divide"],
)
def test_a_known_length_and_a_fed_amount_move_only_halos(name):
    array, at = sample(901, 8), gs.placeholder(gs.int32, [])
    x = gs.constant(array)
    parts = meshes.split(x, LINE.split("a"))
    (y, dx), plain = (built((NEAR | PICKS)[name], own, at) for own in (parts, x))
    with meshes.session() as session:
        for value in (0, 2, 450, -7, 902):
            assert_agree(session, [y, dx], plain, {at: value})
        assert 0 < moved_bytes(session, [y, dx * parts], {at: 2}) < 0.1 * array.nbytes
        assert session.explain(dx * parts, {at: 2}).shardings[dx.op.name] == LINE.split("a")


@pytest.mark.parametrize(
    ("shape", "hidden", "target", "axes"),
    [
        ((9, 4, 6), [0], [-1, 6], ("b", None, "a")),
        ((9, 4, 6), [0], [-1, 2, 3], (None, None, "b")),
        ((4, 9, 6), [1], [4, -1], ("a", "b")),
        ((4, 9, 2, 6), [1], [2, 2, -1, 3, 6], (None, "a", None, "b")),
        ((9, 5, 6), [0, 1], [-1, 6], ("a", None, "b")),
        ((7, 5), [1], [-1], ("b",)),
        ((7, 6), [], [6, 7], ("b",)),
    ],
    ids=str,
)
def test_a_reshape_keeps_the_first_of_the_axes_that_it_regroups_split(shape, hidden, target, axes):
    x = Hidden(sample(*shape), hidden)
    given = meshes.split(x.tensor, GRID.split(*axes)), x.tensor
    sharded, plain = (with_gradients(gs.reshape(own, target), own) for own in given)
    with meshes.session() as session:
        for count in (9, 8, 3, 1, 0):
            assert_agree(session, sharded, plain, feeds := {x.counts: [count] * len(hidden)})
        plan = session.explain(sharded, feeds)
    assert meshes.kinds(plan) <= {"halo exchange"}
    assert {*plan.shardings[sharded[0].op.name].axes} - {None} == {*axes} - {None}


@pytest.mark.parametrize("count", [None, 900, 2])
def test_a_gather_of_strings_moves_only_those_that_it_picks(count):
    words = np.array([[b"%d" % n, b"\0" * (n % 3)] for n in range(900)], object)
    hidden, picks = Hidden(words), np.array([1, 0, (count or 900) - 1, 1])
    x = meshes.split(hidden.tensor if count else words, LINE.split("a"))
    first, second = gs.gather(x, picks), gs.gather(x, picks[::-1])
    fetches, feeds = [first + second, gs.gather_nd(x, [1, 0])], {hidden.counts: [count or 0]}
    with meshes.session() as session:
        joined, one = session.run(fetches, feeds)
        assert "all-gather" not in meshes.kinds(session.explain(fetches, feeds))
        assert moved_bytes(session, fetches, feeds) < 1000
    assert (joined.tolist(), one) == ((words[picks] + words[picks[::-1]]).tolist(), b"1")


def test_a_roll_by_a_fed_shift_moves_as_many_rows_as_cross_a_cut():
    array, shift = sample(900, 8), gs.placeholder(gs.int32, [])
    x = meshes.split(array, LINE.split("a"))
    y = gs.roll(x, shift, 0) + x
    with meshes.session() as session:
        for value in (0, 5, -7, 299, 450, -1801):
            assert_array_equal(session.run(y, {shift: value}), np.roll(array, value, 0) + array)
        moved = [moved_bytes(session, y, {shift: value}) for value in (0, 5)]
    assert moved[1] - moved[0] == len(SOURCES) * array[:5].nbytes


@pytest.mark.parametrize("lengths", [(300, 300), (30, 570), (200, 100)], ids=str)
def test_a_concat_along_the_split_axis_moves_each_row_once_at_most(lengths):
    arrays = [sample(length, 8) for length in lengths]
    y = gs.concat([meshes.split(array, LINE.split("a")) for array in arrays], 0)
    with meshes.session() as session:
        assert_array_equal(session.run(y), np.concatenate(arrays))
        plan = session.explain(y)
    assert meshes.kinds(plan) == {"halo exchange"}
    assert sum(t.wire_bytes for t in plan.transfers) < sum(array.nbytes for array in arrays)


@pytest.mark.parametrize("axis", [0, 1, 3])
@pytest.mark.parametrize("groups", [1, 2])
def test_a_convolution_of_unknown_height_may_leave_a_device_without_a_part(groups, axis):
    x, filters = Hidden(sample(2, 9, 4, 2), [1]), gs.constant(sample(3, 2, 2 // groups, 2))
    given = meshes.split(x.tensor, LINE.split(*[None] * axis, "a")), x.tensor
    sharded, plain = (
        with_gradients(convolve(own, filters, [2, 1], None, "SAME", groups, True), own, filters)
        for own in given
    )
    with meshes.session() as session:
        for height in (9, 2):
            assert_agree(session, sharded, plain, {x.counts: [height]})


def test_a_transposed_convolution_of_unknown_height_stays_split_for_a_known_result():
    x, filters = Hidden(sample(1, 12, 4, 2), [1]), sample(3, 3, 1, 2)
    sharded, plain = (
        [gs.nn.conv2d_transpose(own, filters, [1, 21, 8, 1], [1, 2, 2, 1], "SAME")]
        for own in (meshes.split(x.tensor, LINE.split(None, "a")), x.tensor)
    )
    with meshes.session() as session:
        for height in (11, 10, 12):
            assert_agree(session, sharded, plain, {x.counts: [height]})
        assert meshes.kinds(session.explain(sharded, {x.counts: [11]})) == {"halo exchange"}


@pytest.mark.parametrize(
    "name", ["joined", "halves", "pieces", "known-box", "reversed", "head", "reverse"]
)
def test_rows_that_move_far_are_not_gathered(name):
    x, at = Hidden(sample(90, 8)), gs.placeholder(gs.int32, [])
    fetches = built(FAR[name], meshes.split(x.tensor, LINE.split("a")), at)
    with meshes.session() as session:
        assert meshes.kinds(session.explain(fetches, {at: 2, x.counts: [88]})) == {"halo exchange"}
