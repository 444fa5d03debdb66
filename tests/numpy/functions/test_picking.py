from support.array_cases import cases, check_case, check_refusal


@cases("""
np.where(b, m, n) | np.where(m, 1, 0.5) | np.where(w > 0, w, 0.1) | np.where(b.T, m.T, 2)
np.stack(np.where(b)) | np.where(s, v[0], 1) | np.stack(np.nonzero(n)) | np.flatnonzero(b)
np.argwhere(t > 0) | np.argwhere(s) | np.take(m, i) | np.take(m, [[0, -1]], 1) | np.take(m, 2, 0)
np.take(v, 3) | np.take(v, []) | v.take(b) | np.take(v, i * 5 - 9, mode="wrap")
np.take(m, i * 5 - 9, 0, mode="clip") | np.take(v, i, out=v) | np.take_along_axis(m, n % 4 - 2, 1)
np.take_along_axis(m, n[:2] % 5, 0) | np.take_along_axis(m, i, None)
np.take_along_axis(m, i[None], 1) | np.take_along_axis(b[:1], n % 4, -1)
np.take_along_axis(odd, i, 0) | np.compress([1, 0, 1], m, 1) | m.compress(v > 0)
np.compress([0, 1, 0, 0, 0, 0], m, 1) | np.extract(b, m) | np.choose(i, [v, w, 5, -v])
np.choose(n, [m, 1], mode="wrap") | np.choose(i, m.T[:2, :1], mode="clip") | np.choose(b, [1, 2])
np.select([m > 1, m < 3], [m, n], -1) | np.select([w > 0], [w])
np.piecewise(m, [m < 0, m > 2], [lambda x: -x, 7, numpy.square]) | np.piecewise(v, v > 0, [1])
np.ix_(i, [0, 1], v > 0) | np.stack(np.unravel_index(i, (2, 2)))
np.unravel_index(i[2], (2, 3), "F") | np.ravel_multi_index((i, 1), (4, 2))
np.ravel_multi_index((i, -i), (3, 3), ("clip", "wrap"), "F") | np.tril_indices(4, -1)
np.triu_indices(3, 1, 5) | np.triu_indices_from(m) | np.diag_indices_from(m[1:])
""")
def test_it_takes_what_numpy_takes(text):
    check_case(text)


@cases("""
np.put(m, i, v) | m.T.put([1, -1, 7], [5, 6]) | np.put(v, 9, 1, "wrap")
np.put(n, i * 9, 3, "clip") | np.put_along_axis(m, n % 4, n, 1)
np.put_along_axis(m.T, i[:5][None], 9, 0) | np.put_along_axis(m, i, v, None) | np.putmask(m, b, v)
np.putmask(m.T, b, 0) | np.putmask(m, m > 0, m**2) | np.place(m, b, v) | np.place(n, b, 2.5)
np.place(m, b & False, []) | np.copyto(m, n[0]) | np.copyto(m, 3, where=b)
np.copyto(n, m[None], "unsafe") | np.copyto(v[1:], v[:-1], where=[1, 0, 1, 1, 0, 1])
np.copyto(numpy.zeros(7), v) | np.fill_diagonal(m, 0) | np.fill_diagonal(m.T, v[:3])
np.fill_diagonal(t[:, :3], 1) | np.fill_diagonal(m[:, :2], [1, 2, 3], True)
""")
def test_it_writes_what_numpy_writes(text):
    check_case(text)


@cases("""
np.where(b, m) | np.where(b, v, 0) | np.nonzero(s) | np.take(v, [7]) | np.take(v, i + 9)
np.take(v, v) | np.take(v, 0, mode="none") | np.take(e, [0], 0, mode="wrap")
np.take_along_axis(m, i, 0) | np.take_along_axis(v, v, 0) | np.take_along_axis(v, i + 5, 0)
np.take_along_axis(m, n[:2] * 0, 1) | np.compress(b, m) | np.compress([1] * 8, v)
np.choose(i, [v, w]) | np.choose(v, [1]) | np.select([i], [v]) | np.select([], [])
np.piecewise(v, [v > 0], [1, 2, 3]) | np.ix_(m) | np.unravel_index(i, 3) | np.unravel_index(-1, 3)
np.ravel_multi_index([i], 3) | np.ravel_multi_index([i], (4, 4)) | np.put(v, i + 5, 0)
np.put_along_axis(v, i + 5, 0, 0) | np.putmask(m, v > 0, 0) | np.putmask(n, b, m)
np.place(m, b, []) | np.copyto(n, m) | np.copyto(n, 0.5) | np.copyto(v, m)
np.copyto(m, 0, where=n) | np.put(v, [1, 7], 0) | np.fill_diagonal(v, 0) | np.fill_diagonal(t, 0)
""")
def test_it_refuses_what_numpy_refuses(text):
    check_refusal(text)
