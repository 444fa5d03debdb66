"""Cases that pass through complex numbers, from real inputs to real outputs."""

import numpy as np
from support.op_checks import ints, sample
from support.op_gradient_cases import case

import graphspan as gs
from graphspan.ops.array.casting import widen
from graphspan.ops.math.elementwise import transcendental

ONCE = {"knowledge": ("static",)}


def complex_case(name, build, *shapes, **options):
    """`build` gets a complex tensor of each shape. Both parts of its result count."""

    def through(*parts):
        wide = list(map(widen, parts))  # There are no complex numbers of float16.
        y = build(*map(gs.complex, wide[::2], wide[1::2]))
        return gs.cast(gs.real(y) + 0.7 * gs.imag(y), parts[0].dtype)

    twice = [shape for shape in shapes for _ in range(2)]
    arrays = [sample(*shape, low=-1, high=1.5, seed=seed) for seed, shape in enumerate(twice)]
    case(f"complex-{name}", through, *arrays, **options)


def chained(*functions):
    return lambda z: gs.add_n([f(z) * (index + 1j) for index, f in enumerate(functions)])


def broadcast_parts(a, b):
    return gs.cast(gs.abs(gs.complex(widen(a), widen(b))), a.dtype)


case("complex-broadcast-parts", broadcast_parts, sample(2, 1), sample(3))
complex_case("conj", lambda z: z * gs.conj(gs.exp(z)), (3,))
complex_case("abs-angle", lambda z: gs.abs(z) * gs.angle(z), (3,))
complex_case("cast", lambda z: z * gs.cast(gs.cast(z * z, z.dtype.real_dtype), z.dtype), (3,))
complex_case("arithmetic", lambda z, w: (z - w) * -z / gs.square(w) + z**w, (2, 2), (2,))
complex_case("roots", chained(gs.sqrt, gs.rsqrt, gs.reciprocal), (3,), **ONCE)
complex_case("logarithms", chained(gs.exp, gs.expm1, gs.log, gs.log1p), (3,), **ONCE)
complex_case("circular", chained(gs.sin, gs.cos, gs.tan, gs.asin, gs.acos, gs.atan), (3,), **ONCE)
complex_case("hyperbolic", chained(gs.sinh, gs.cosh, gs.tanh), (3,), **ONCE)
complex_case(
    "inverse-hyperbolic",
    chained(transcendental.asinh, transcendental.acosh, transcendental.atanh),
    (3,),
    **ONCE,
)
for reduction in gs.reduce_sum, gs.reduce_mean, gs.reduce_prod, gs.cumsum, gs.cumprod:
    complex_case(reduction.__name__, lambda z, f=reduction: f(z * z, 0), (3, 2), **ONCE)
complex_case("adjoint", lambda a, b: gs.matmul(a, b, adjoint_a=True), (3, 2), (3, 1), **ONCE)
complex_case("einsum", lambda a, b: gs.einsum("ij,j->i", a, b), (2, 3), (3,), **ONCE)
complex_case("transpose", lambda z: gs.transpose(z * z, conjugate=True), (2, 3), **ONCE)
complex_case("gather", lambda z: gs.square(gs.gather(z, ints([2, 0, 2]))), (3, 2), **ONCE)
complex_case("moves", lambda z: gs.roll(gs.pad(gs.tile(z, [2]), [[1, 0]]), 2, 0)[1:] ** 2, (3,))
complex_case("where", lambda z: gs.where(np.array([True, False]), z * z, z), (2,), **ONCE)
