import numpy as np
from support.array_cases import cases, check_case, check_refusal
from support.arrays import assert_same, normal

import graphspan as gs


@cases("""
np.reshape(m, (2, -1)) | np.reshape(m.T, 20) | np.reshape(m, (4, 5), order="F") | np.ravel(m.T, "K")
np.transpose(t) | np.permute_dims(t, (1, -1, 0)) | np.transpose(s) | np.transpose(e) | np.ravel(m)
np.moveaxis(t, (0, 1), (-1, 0)) | np.swapaxes(t, 0, -1) | np.rollaxis(t, 2) | np.matrix_transpose(t)
np.expand_dims(m, (0, -1)) | np.expand_dims(e, 1) | np.squeeze(m[None, :1]) | np.squeeze(t[:1], 0)
np.atleast_1d(s, v) | np.atleast_2d(v) | np.atleast_3d(m.T) | np.broadcast_to(v, (2, 7))
[x + 0 for x in np.broadcast_arrays(m, m[0], 2)] | np.real(z) | np.imag(z) | np.real(m) | np.flip(t)
np.flip(t, (0, -1)) | np.fliplr(m) | np.flipud(m) | np.rot90(m) | np.rot90(t, -1, (2, 0))
np.rot90(m, 2) | np.diagonal(m) | np.diagonal(t, -1, 2, 1) | np.diagonal(m, 9) | b.diagonal(1)[::-1]
numpy.lib.stride_tricks.sliding_window_view(v, 3)
numpy.lib.stride_tricks.sliding_window_view(m, (2, 4))
numpy.lib.stride_tricks.sliding_window_view(t, (2, 2), (1, 1)).copy()
np.shares_memory(v[::2], v[1::2]) | np.may_share_memory(v[::2], v[1::2])
np.shares_memory(z.real, z.imag) | np.shares_memory(m.diagonal(), m[1:, 0])
np.shares_memory(m.T[2], m.reshape(-1)[6:7]) | np.split(v, [2, 5, 9]) | np.split(m, 2, -1)
np.array_split(v, 3) | np.hsplit(m, [1]) | np.vsplit(m, 5) | np.dsplit(t, 3) | np.unstack(m, axis=1)
np.unstack(v[:2]) | np.split(v, i[:1])
""")
def test_views_are_numpys(text):
    check_case(text)


@cases("""
np.concatenate([m, n]) | np.concatenate((m, b, z), -1) | np.concatenate([m, v, 3], None)
np.concatenate([m.T, n.T]) | np.concatenate([e, t[0]]) | np.concatenate([e, e], 1) | np.concat([v])
np.concatenate(t) | np.concatenate([v, [1, 2]], dtype="f4") | np.concatenate([v[:3], i[3:]], out=w)
np.stack([v, w]) | np.stack([m, n], -1) | np.stack([v[0], 2]) | np.stack([m.T, m.T], 1)
np.hstack([v, 1]) | np.hstack([m, n]) | np.vstack([v, w]) | np.dstack([m, n])
np.column_stack([v, i]) | np.block([[m, n], [n[:1], m[:1]]]) | np.block([v, 1]) | np.block(m)
np.append(m, 1) | np.append(m, n, 1) | np.tile(v, 2) | np.tile(m, (2, 1, 3)) | np.tile(m, (9, 10))
np.tile(m, 0) | np.tile(s, 3) | np.tile(m.T, 1) | np.repeat(m, 2) | np.repeat(m, 3, 0)
m.repeat([0, 2, 1, 3], -1) | np.repeat(v, i) | np.repeat(s, 2) | np.repeat(m, i[:5], 0)
np.repeat(m, 1, 1) | np.repeat(v, 0) | np.repeat(v, i[:1]) | np.repeat(v, i * 0)
np.resize(m, (3, 9)) | np.resize(v, 3) | np.resize(e, 2) | np.roll(v, 2) | np.roll(m, -7)
np.roll(m, (1, -1), (0, 1)) | np.roll(m.T, 9, 0) | np.roll(e, 1, 0) | np.roll(m, (1, 2), 0)
np.roll(t, i[0], (0, 1)) | np.roll(m, (i[2], 1), (1, 0)) | np.roll(s, 1) | np.delete(v, 2)
np.delete(m, -1, 1) | np.delete(m, slice(1, 3), 0) | np.delete(m, slice(None, None, -3))
np.delete(v, i) | np.delete(v, v > 0) | np.delete(v, []) | np.delete(m.T, 0, 0) | np.insert(v, 2, 9)
np.insert(v, -1, w) | np.insert(m, 1, v[:5], 1) | np.insert(m, [1], [[1], [2]], 0)
np.insert(v, [7, 0, 0, -2], w[:4]) | np.insert(n, slice(0, 4, 2), 2.5, 1) | np.insert(v, [], [])
np.trim_zeros(i[1:6]) | np.trim_zeros(i[1:6], "f") | np.trim_zeros(i * 0)
np.trim_zeros(np.pad(m, 1)) | np.pad(m, 1) | np.pad(m.T, ((0, 2), (3, 0)), constant_values=7)
np.pad(n, 2, constant_values=(1.5, 2)) | np.pad(m, (1, 2), constant_values=((1, 2), (3, 4)))
np.pad(v, 2, constant_values=s) | np.pad(e, 1) | np.pad(t, 2, "edge") | np.pad(m, (1, 3), "wrap")
np.pad(m, 3, "reflect") | np.pad(b, 4, "symmetric") | np.pad(v, 20, "wrap")
np.pad(m, 9, "reflect") | np.pad(v[:1], 2, "reflect") | np.pad(v, 0, "edge")
np.pad(m, 2, "reflect", reflect_type="odd") | np.pad(v, 3, "symmetric", reflect_type="odd")
np.pad(m, 1, "maximum") | np.pad(m, 1, "minimum", stat_length=(1, 2)) | np.pad(n, 2, "mean")
np.pad(v, 1, "median") | np.pad(v, (2, 3), "linear_ramp", end_values=(1, -4)) | np.pad(s, 1)
""")
def test_copies_are_numpys(text):
    check_case(text)


@cases("""
np.reshape(m, 7) | np.transpose(m, (0, 0)) | np.moveaxis(m, 2, 0) | np.expand_dims(m, 3)
np.squeeze(m, 0) | np.broadcast_to(m, 4) | np.fliplr(v) | np.rot90(v) | np.diagonal(v)
np.diagonal(m).fill(0) | np.split(v, 2) | np.array_split(v, 0) | np.vsplit(v, 1) | np.unstack(s)
np.matrix_transpose(v) | np.concatenate([]) | np.concatenate([m, v]) | np.concatenate([m, m.T])
np.concatenate([s, s]) | np.concatenate([m], 2) | np.concatenate([v], dtype=int) | np.stack([v, m])
np.stack(iter([v])) | np.block([v, [w]]) | np.block([v, (1, 2)]) | np.tile(v, -1) | np.repeat(v, -1)
np.repeat(v, i - 1) | np.repeat(v, [1, 2]) | np.repeat(v, v) | np.roll(v, 1, 1) | np.delete(v, 7)
np.delete(v, [9, 1]) | np.insert(v, 8, 0) | np.pad(v, -1) | np.pad(v, 1.0) | np.pad(v, 1, "none")
np.pad(e, 1, "edge") | np.pad(v, 1, "edge", constant_values=1) | np.pad(m, [1, 2, 3])
""")
def test_it_refuses_what_numpy_refuses(text):
    check_refusal(text)


def test_a_diagonal_follows_later_writes(session):
    m = session.put(np.zeros((4, 4)))
    diagonal = np.diagonal(m, 1)
    m[1] = 5
    assert_same(diagonal, np.array([0.0, 5, 0]))


def test_a_shift_may_change_at_every_call(session):
    m = normal(41, 3)
    a, traced = session.put(m), gs.jit(lambda x, shift: np.roll(x, shift, 0))
    for shift in range(-20, 20):
        assert_same(np.roll(a, shift, 0), np.roll(m, shift, 0))
    for shift in (-50, 3):
        assert_same(traced(a, shift), np.roll(m, shift, 0))


def test_a_copy_of_windows_outlives_a_write_to_its_base(session):
    v = normal(100_000)
    a = session.put(v)
    windows = np.lib.stride_tricks.sliding_window_view(a, 3).copy().block_until_ready()
    a += 1
    a.block_until_ready()
    windows *= 2
    assert_same([a, windows], [v + 1, np.lib.stride_tricks.sliding_window_view(v, 3) * 2])


def test_a_traced_function_may_return_a_diagonal(session):
    m = session.put(np.zeros((3, 3)))
    diagonal = gs.jit(np.diagonal)(m)
    m += 1
    assert_same(diagonal, np.ones(3))
