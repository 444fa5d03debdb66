"""Slicing, gathering and masking against NumPy."""

import numpy as np
import pytest
from support.op_checks import check, check_rejected, fed, ints, sample, texts

import graphspan as gs

CUBE = sample(2, 3, 4)
WORDS = texts([str(number).encode() for number in range(24)]).reshape(2, 3, 4)
MASK = CUBE[..., 0] > 0

any_dtype = pytest.mark.parametrize("x", [CUBE, WORDS], ids=["float", "string"])


def random_key(rng):
    def bound():
        return None if rng.random() < 0.3 else int(rng.integers(-6, 7))

    key = []
    for _ in range(rng.integers(4)):
        step = [None, 1, 2, -1, -3][rng.integers(5)]
        key.append(
            int(rng.integers(-2, 2)) if rng.random() < 0.4 else slice(bound(), bound(), step)
        )
    for extra in (None, None, ...):
        if rng.random() < 0.4:
            key.insert(rng.integers(len(key) + 1), extra)
    return tuple(key)


@any_dtype
def test_random_subscripts_match_numpy(x):
    rng = np.random.default_rng(0)
    keys = [(1, -1, 0), *(random_key(rng) for _ in range(150))]
    expected = [x[key if ... in key else (*key, ...)] for key in keys]
    check(lambda x: [x[key] for key in keys], expected, x)


def test_subscripts_take_scalar_tensors_dimensions_and_masks():
    i, step = ints(1), ints(-2, np.int64)
    check(lambda x, i: x[i, ..., -i], CUBE[1, :, -1], CUBE, i)
    check(lambda x, i, k: x[:i, i:, ::k], CUBE[:1, 1:, ::-2], CUBE, i, step, inferred=False)
    check(lambda x: x[np.int64(1), : x.shape[0]], CUBE[1, :2], CUBE, knowledge=["static"])
    check(lambda x, mask: [x[mask], x[MASK]], [CUBE[MASK]] * 2, CUBE, MASK, inferred=False)
    check(list, list(CUBE), CUBE, knowledge=["static"])


@pytest.mark.parametrize(
    ("arguments", "masks", "key"),
    [
        (([0, 1], [2, 3]), {}, np.s_[0:2, 1:3]),
        (([1, -1], [2, 0], [1, -1]), {"end_mask": 2}, np.s_[1:2, ::-1]),
        (([1, 2], [2, 3]), {"begin_mask": 1, "shrink_axis_mask": 2}, np.s_[:2, 2]),
        (([0, 0, 1], [0, 0, 3]), {"ellipsis_mask": 1, "new_axis_mask": 2}, np.s_[..., None, 1:3]),
    ],
)
def test_strided_slice_reads_its_masks(arguments, masks, key):
    check(lambda x: gs.strided_slice(x, *arguments, **masks), CUBE[key], CUBE)
    build = lambda *inputs: gs.strided_slice(*inputs, **masks)  # noqa: E731
    check(build, CUBE[key], CUBE, *map(ints, arguments), knowledge=["static"], inferred=False)


@any_dtype
def test_slice_takes_a_block(x):
    check(lambda x: gs.slice(x, [1, 0, 4], [1, -1, 0]), x[1:, :, 4:], x)
    check(gs.slice, x[:, 1:2, 2:], x, ints([0, 1, 2]), ints([2, 1, -1]), inferred=False)
    check(lambda x: gs.slice(x, [], []), x[0, 0, 0, ...], x[0, 0, 0, ...])


@any_dtype
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("indices", [1, [], [1, 0, 1], [[0], [1]]])
def test_gather_matches_take(x, indices, axis):
    expected = np.take(x, ints(indices), axis)
    check(lambda x: gs.gather(x, indices, axis=axis), expected, x)
    build = lambda x, indices, axis: gs.gather(x, indices, axis=axis)  # noqa: E731
    check(build, expected, x, ints(indices, np.int64), ints(axis), inferred=False)


@any_dtype
def test_gather_pairs_up_batches(x):
    picks = ints([[2, 0], [1, 1]])
    rows = np.stack([x[0, [2, 0]], x[1, [1, 1]]])
    columns = np.stack([x[0][:, [2, 0]], x[1][:, [1, 1]]])
    check(lambda x, i: gs.gather(x, i, batch_dims=1), rows, x, picks)
    check(lambda x: gs.gather(x, picks, batch_dims=-1, axis=1), rows, x)
    check(lambda x: gs.gather(x, picks, batch_dims=-1), columns, x)
    check(lambda x, i: gs.gather(x, i, axis=2, batch_dims=1), columns, x, picks)
    check(lambda x, i: gs.gather_nd(x, i, batch_dims=1), rows, x, picks[..., None])


@any_dtype
def test_gather_nd_picks_elements_and_slices(x):
    check(gs.gather_nd, x[1, 2, 3, ...], x, ints([1, 2, 3]))
    check(gs.gather_nd, x[[1, 0], [2, 2]], x, ints([[1, 2], [0, 2]]))
    check(gs.gather_nd, x[None, [1]], x, ints([[[1]]]))
    check(gs.gather_nd, x[:0, 0], x, np.zeros((0, 2), np.int32))
    check(gs.gather_nd, x[None], x, np.zeros((1, 0), np.int32))
    check(lambda x: gs.gather(x[0, 0], 2), x[0, 0, 2, ...], x)


@any_dtype
def test_boolean_mask_covers_any_run_of_axes(x):
    check(gs.boolean_mask, x[MASK], x, MASK, inferred=False)
    check(lambda x: gs.boolean_mask(x, MASK[0], axis=1), x[:, MASK[0]], x, inferred=False)
    check(lambda x: gs.boolean_mask(x, [False, False]), x[:0], x, inferred=False)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, np.int64])
def test_repeated_indices_add_up(dtype):
    data = ints([[1, 2], [3, 4], [5, 6], [7, 8]], dtype)
    sums = ints([[7, 8], [0, 0], [6, 8]], dtype)
    check(lambda x, ids: gs.unsorted_segment_sum(x, ids, 3), sums, data, ints([2, -1, 2, 0]))
    check(lambda x: gs.unsorted_segment_sum(x, [[1, 0]] * 4, 2), ints([20, 16], dtype), data)
    check(lambda x: gs.unsorted_segment_sum(x, [], 3), sums * 0, data[:0])
    check(lambda x: gs.unsorted_segment_sum(x, -1, 2), ints([0, 0], dtype), data[0, 0, ...])
    check(lambda x: gs.scatter_nd([[2], [2], [0]], x, [3, 2]), sums, data[[0, 2, 3]])


@pytest.mark.parametrize(
    ("build", "match"),
    [
        (lambda x: x[2], "index 2 is out of"),
        (lambda x: x[:, -4], "index -4 is out of"),
        (lambda x: x[0, 0, 0, 0], "too many"),
        (lambda x: x[gs.to_int32(x)], "rank 0"),
        (lambda x: gs.slice(x, [0, 2, 0], [1, 2, 1]), "does not fit"),
        (lambda x: gs.slice(x, [0, 4, 0], [1, -1, 1]), "does not fit"),
        (lambda x: gs.slice(x, [0], [1]), "does not fit"),
        (lambda x: gs.gather(x, 0, axis=3), "out of range"),
        (lambda x: gs.gather(x, [[0]] * 3, batch_dims=1), "incompatible"),
        (lambda x: gs.gather(x, [[0]] * 2, axis=0, batch_dims=1), "batch_dims"),
        (lambda x: gs.gather_nd(x, [0, 0, 0, 0]), "too many"),
        (lambda x: gs.scatter_nd([[0]], x, [2, 3, 4]), "updates must have shape"),
        (lambda x: gs.boolean_mask(x, [True]), "does not match"),
        (lambda x: gs.unsorted_segment_sum(x, [0], 1), "must start with"),
    ],
)
def test_indices_that_do_not_fit_the_shape_are_rejected(build, match):
    check_rejected(build, CUBE, match=match)


@pytest.mark.parametrize(
    ("build", "bad"),
    [
        (gs.gather, 2),
        (gs.gather, -1),
        (lambda x, i: gs.gather(x, [[0], [i]], batch_dims=1), 3),
        (lambda x, i: gs.gather_nd(x, [0, i]), 3),
        (lambda x, i: gs.gather_nd(x, [1, i]), -1),
        (lambda x, i: gs.scatter_nd([[0], [i]], x, [2, 3, 4]), -1),
        (lambda x, i: gs.unsorted_segment_sum(x, [0, i], 2), 2),
        (lambda x, i: gs.add_n(gs.gradients(gs.gather(x, i), x, grad_ys=CUBE[0])), -1),
    ],
)
def test_an_index_out_of_range_fails_the_step_and_is_named(build, bad):
    check_rejected(build, CUBE, ints(bad), match=rf"{bad} is not in \[0, ", early=False)


@pytest.mark.parametrize(
    ("key", "error"),
    [
        (0.5, TypeError),
        (True, TypeError),
        ("0", TypeError),
        (np.array([0, 1]), TypeError),
        (np.s_[0, [0, 1]], TypeError),
        (np.s_[::0], ValueError),
        (np.s_[..., 0, ...], ValueError),
    ],
)
def test_malformed_subscripts_are_rejected_while_building(key, error):
    with fed([CUBE], "nothing") as ([x], _), pytest.raises(error):
        x[key]
