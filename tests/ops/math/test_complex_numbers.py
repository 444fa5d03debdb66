"""Complex tensors give NumPy's results, and ops with no meaning for them refuse them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.fusion import run_at
from support.op_checks import check, complex_sample, evaluate, fed, ints, run, sample
from support.user_ops import define_op

import graphspan as gs

pytestmark = pytest.mark.usefixtures("fresh_graph")
each_dtype = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
EDGES = [0.0, -0.0, 1.0, np.inf, -np.inf, np.nan]
ROWS = ints([2, 0, 2])
NAMED_ALIKE = """
    real imag conj angle abs negative square reciprocal sqrt exp expm1 log log1p
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh zeros_like ones_like trace"""

# Each takes a matrix of 3 by 4.
FUNCTIONS = {
    **{name: (getattr(gs, name), getattr(np, name)) for name in NAMED_ALIKE.split()},
    "operators": (lambda z: (z + 1j) * z[0] / (2 - z) ** z[1],) * 2,
    "add_n": (lambda z: gs.add_n([z, z, z]), lambda z: 3 * z),
    "equal": (lambda z: gs.equal(z, z[1]), lambda z: z == z[1]),
    "not_equal": (lambda z: gs.not_equal(z, gs.conj(z)), lambda z: z != z.conj()),
    "sum": (lambda z: gs.reduce_sum(z, 0), lambda z: z.sum(0)),
    "mean": (gs.reduce_mean, np.mean),
    "prod": (lambda z: gs.reduce_prod(z, 1), lambda z: z.prod(1)),
    "cumsum": (gs.cumsum, lambda z: z.cumsum(0)),
    "cumprod": (gs.cumprod, lambda z: z.cumprod(0)),
    "norm": (gs.norm, np.linalg.norm),
    "transposed-product": (lambda z: gs.matmul(z, z, transpose_a=True), lambda z: z.T @ z),
    "adjoint_a": (lambda z: gs.matmul(z, z, adjoint_a=True), lambda z: z.conj().T @ z),
    "adjoint_b": (lambda z: gs.matmul(z[None], z, adjoint_b=True), lambda z: z[None] @ z.conj().T),
    "einsum": (lambda z: gs.einsum("ij,kj->ik", z, z), lambda z: z @ z.T),
    "transpose": (lambda z: gs.transpose(z, conjugate=True), lambda z: z.conj().T),
    "matrix_transpose": (lambda z: gs.matrix_transpose(z, conjugate=True), lambda z: z.conj().T),
    "pad": (
        lambda z: gs.pad(z, [[1, 0], [0, 2]], constant_values=2j),
        lambda z: np.pad(z, [[1, 0], [0, 2]], constant_values=2j),
    ),
    "fill": (lambda z: gs.fill([2], z[0, 0]), lambda z: np.full(2, z[0, 0])),
    "mask": (lambda z: gs.boolean_mask(z, gs.imag(z[:, 0]) > 0), lambda z: z[z[:, 0].imag > 0]),
    "gather": (lambda z: gs.gather(z, ROWS), lambda z: z[ROWS]),
    "scatter_nd": (
        lambda z: gs.scatter_nd(ROWS[:, None], z, [3, 4]),
        lambda z: np.stack([z[1], 0 * z[0], z[0] + z[2]]),
    ),
}


def edge_values(dtype):
    return np.array([complex(a, b) for a in EDGES for b in EDGES], dtype)


def test_a_complex_dtype_is_not_floating_and_knows_its_parts():
    described = [(t.is_complex, t.is_floating, t.real_dtype) for t in (gs.complex64, gs.float64)]
    assert described == [(True, False, gs.float32), (False, True, gs.float64)]
    assert gs.as_dtype(complex) is gs.complex128 is gs.dtypes.complex128


def test_python_numbers_become_complex128_or_follow_the_other_operand():
    narrow = gs.constant([1, 2.5], gs.complex64)
    assert (gs.constant([1, 2j]).dtype, (narrow * 1j).dtype) == (gs.complex128, gs.complex64)
    with pytest.raises(TypeError, match="expected float32 values; got 1j"):
        gs.constant(1.0) * 1j


def test_a_complex_placeholder_takes_real_values_too():
    z = gs.placeholder(gs.complex64)
    for value in [1, 2], [1j, 0.5], np.array([2j, 1]):
        assert_array_equal(run(z, {z: value}), np.array(value, np.complex64), strict=True)


@each_dtype
@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_are_numpys(name, dtype):
    z = complex_sample(3, 4, dtype=dtype)
    check(*FUNCTIONS[name], z, knowledge=("static", "rank"), inferred=False)


@each_dtype
def test_infinities_nans_and_signed_zeros_survive_taking_apart_and_joining(dtype):
    z = edge_values(dtype)
    assert evaluate(lambda z: gs.complex(gs.real(z), gs.imag(z)), z).tobytes() == z.tobytes()
    functions = gs.is_nan, gs.is_inf, gs.is_finite, gs.angle, gs.abs
    for own, numpys in zip(
        functions, (np.isnan, np.isinf, np.isfinite, np.angle, abs), strict=True
    ):
        check(own, numpys, z, knowledge=("static",))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_real_tensor_has_parts_and_an_angle(dtype):
    for name in "real", "imag", "conj", "angle":
        check(getattr(gs.math, name), getattr(np, name), sample(4, dtype=dtype))


@each_dtype
def test_a_cast_drops_the_imaginary_part_except_to_bool(dtype):
    z = np.array([0, 2j, -1.5 + 1j], dtype)
    check(lambda z: gs.cast(z, gs.int32), ints([0, 0, -1]), z)
    check(lambda z: gs.cast(z, gs.float64), z.real.astype(np.float64), z)
    check(lambda z: gs.cast(z, gs.bool), z != 0, z)
    check(lambda x: gs.cast(x, dtype), np.array([1, 2], dtype), ints([1, 2]))


@pytest.mark.parametrize(
    "build",
    [
        *(gs.floor, gs.round, gs.sign, gs.erf, gs.nn.relu, gs.nn.softmax, gs.sigmoid, gs.as_string),
        *(gs.reduce_max, gs.argmax, gs.sort, gs.linalg.inv, gs.reduce_logsumexp),
        *(lambda z, f=f: f(z, z) for f in (gs.maximum, gs.less, gs.mod, gs.atan2, gs.complex)),
        lambda z: gs.scatter_max(gs.Variable(z), [0, 1], z),
    ],
)
def test_an_op_of_real_numbers_says_so(build):
    with pytest.raises(TypeError, match=r"real .*numbers"):
        build(gs.placeholder(gs.complex64, [2, 2]))


def test_there_are_no_complex_numbers_of_float16():
    with pytest.raises(TypeError, match="float32 or float64, not float16"):
        gs.complex(np.float16(1), 2)


@each_dtype
def test_the_optimiser_changes_no_bit(dtype):
    z, wide = edge_values(dtype), np.array([2**53 + 1])

    def build(z, wide):
        there_and_back = gs.cast(gs.cast(wide, gs.complex128), gs.int64)
        return [z * 1, z / 1, z**1, z + -0.0, z - 0, gs.conj(gs.conj(z)), there_and_back]

    with np.errstate(all="ignore"):
        expected = [z * 1, z / 1, np.power(z, dtype(1)), z + -0.0, z - 0, z, wide - 1]
    for got, want in zip(evaluate(build, z, wide), expected, strict=True):
        assert got.tobytes() == want.tobytes()


def test_an_attribute_can_be_complex_and_its_zeros_keep_their_signs(request):
    def bind(op, context):
        return lambda z: np.complex128(op.value)

    traits = {"__annotations__": {"value": complex}, "bind": bind}
    [op] = define_op(request, None, 0j, **traits).args
    values, z = (1 + 2j, complex(0.0, -0.0), 0j), gs.constant(1j)
    results = run([gs.apply_op(type(op)(value), z) for value in values])
    assert np.array(results).tobytes() == np.array(values).tobytes()


def test_real_work_is_still_fused_around_complex_work():
    with fed([sample(300, 400, dtype=np.float32)]) as ([x], feeds):
        y = gs.abs(gs.exp(gs.complex(x * 0.5 + 1, x * x)) + gs.cast(x + 2, gs.complex64)) * 2 + x
        levels = gs.OptimizerOptions.ON_1, gs.OptimizerOptions.OFF
        assert_array_equal(*(run_at(level, y, feeds) for level in levels), strict=True)


def test_long_sums_of_complex64_keep_their_digits():
    count, term = 1 << 19, np.complex64(0.1 + 0.3j)

    def build(z):
        return [
            gs.reduce_sum(z, 0),
            gs.reduce_mean(z, 0) * count,
            gs.cumsum(z)[-1],
            gs.unsorted_segment_sum(z, gs.zeros([count], gs.int32), 1),
            gs.matmul(gs.ones([1, count], z.dtype), z),
        ]

    for total in evaluate(build, np.full((count, 2), term)):
        assert_allclose(total, complex(term) * count, rtol=1e-4)


def test_a_variable_is_updated_saved_and_restored(tmp_path):
    z = complex_sample(4, 3)
    variable = gs.get_variable("z", initializer=z)
    scalar, saver = gs.Variable(2j, name="scalar"), gs.train.Saver()
    with gs.Session() as session:
        session.run(gs.global_variables_initializer())
        session.run([variable.assign_add(z * 1j), scalar.assign(1 - 1j)])
        path = saver.save(session, tmp_path / "model")
    with gs.Session() as session:
        saver.restore(session, path)
        assert_array_equal(session.run(variable), z + z * 1j, strict=True)
        assert session.run(scalar) == 1 - 1j


def test_datasets_python_functions_and_printing_take_them(capfd):
    z = np.array([1j, 2, 3 - 1j], np.complex64)
    rows = gs.data.Dataset.from_tensor_slices(z).map(gs.conj).batch(3)
    batch = gs.data.make_one_shot_iterator(rows).get_next()
    doubled = gs.py_func(lambda z: 2 * z, [gs.Print(batch, [batch])], gs.complex64)
    assert_array_equal(run(doubled), 2 * z.conj(), strict=True)
    assert "[-1j (2-0j) (3+1j)]" in capfd.readouterr().err


def test_load_npy_rounds_but_never_drops_the_imaginary_part(tmp_path):
    np.save(path := str(tmp_path / "z.npy"), z := complex_sample(3))
    assert_array_equal(run(gs.load_npy(path, gs.complex64)), z.astype(np.complex64), strict=True)
    with pytest.raises(gs.errors.InvalidArgumentError, match="float64 cannot hold"):
        run(gs.load_npy(path, gs.float64))
