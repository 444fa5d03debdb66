"""Any ufunc of NumPy or of `scipy.special`, by its name: called, reduced or accumulated."""

import functools
import importlib
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.broadcast import unbroadcast
from graphspan.ops.base.arguments import Gradients, Ints
from graphspan.ops.base.core import emit
from graphspan.ops.base.rules import broadcast_shape
from graphspan.ops.math.elementwise.arithmetic import sign
from graphspan.ops.math.elementwise.base import broadcast_size
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import exp, log
from graphspan.sharding import rules
from graphspan.sharding.rules import Rule, Specs, numbered

# SciPy wraps some of its ufuncs in functions. This module has them all bare.
SPECIAL_MODULE = "scipy.special._ufuncs"


def ufunc_in(module: Any, name: str) -> Any:
    """A graph can name ufuncs and nothing else. Raises ValueError."""
    if not isinstance(getattr(module, name, None), np.ufunc):
        raise ValueError(f"{name!r} is not a ufunc")
    return getattr(module, name)


@register_op("gs.Ufunc")
class Ufunc(Op):
    """One result of a ufunc. The inputs have the dtypes of one of its loops."""

    function: str
    dtype: DType
    output: int = 0

    # CuPy lacks some, and differs from NumPy at the edges of others.
    cpu_only = True
    is_elementwise = True
    in_place = True
    certain_shape = True

    @property
    def raises(self) -> type[Exception] | None:
        """What NumPy raises if the kernel fails on its data, as it may only if this is set."""
        return ValueError if self.function == "power" else None

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(self.dtype, functools.reduce(broadcast_shape, [x.shape for x in inputs]))

    def result_shape(self, *inputs: Array) -> Ints:
        return np.broadcast_shapes(*[x.shape for x in inputs])

    def work(self, *inputs: Array) -> int:
        return broadcast_size(*inputs)

    def _ufunc(self) -> Any:
        return ufunc_in(np, self.function)

    def kernel(self, xp: ArrayModule, *inputs: Array, out: Array = None) -> Array:
        ufunc = self._ufunc()
        result = ufunc(*inputs, out=out) if ufunc.nout == 1 else ufunc(*inputs)[self.output]
        if out is not None and result is not out:
            out[...] = result
        return result if out is None else out

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        if (slopes_of := _SLOPES.get(self.function)) is None or self.dtype.is_complex:
            raise LookupError(f"no gradient is defined for {self.function} of {self.dtype.name}")
        shape, slopes = dy.spec.shape, slopes_of(node.outputs[0], *node.inputs)
        return [
            None if slope is None else unbroadcast(dy * slope, x, shape)
            for x, slope in zip(node.inputs, slopes, strict=True)
        ]


@register_op("gs.SpecialUfunc")
class SpecialUfunc(Ufunc):
    def _ufunc(self) -> Any:
        return ufunc_in(importlib.import_module(SPECIAL_MODULE), self.function)


def _of(function: str, *inputs: Tensor) -> Tensor:
    kind = Ufunc if isinstance(getattr(np, function, None), np.ufunc) else SpecialUfunc
    return emit(kind(function, inputs[0].dtype), *inputs)


def _chosen(first: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    share = where_v2(first, like * 0 + 1, 0)
    return share, 1 - share


def _bell(x: Tensor) -> Tensor:
    return exp(-x * x) * (2 / math.sqrt(math.pi))


_LN2, _LN10 = math.log(2), math.log(10)

# Given the result and the inputs: the derivative by each input, or None where that is zero.
_SLOPES: dict[str, Callable[..., tuple[Any, ...]]] = {
    **dict.fromkeys(["positive", "conjugate"], lambda y, x: (1,)),
    **dict.fromkeys(["trunc", "spacing"], lambda y, x: (None,)),
    **dict.fromkeys(["deg2rad", "radians"], lambda y, x: (math.pi / 180,)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda y, x: (180 / math.pi,)),
    **dict.fromkeys(["fmax", "fmin"], lambda y, a, b: _chosen((a >= y) & (a <= y), y)),
    "fabs": lambda y, x: (sign(x),),
    "exp2": lambda y, x: (y * _LN2,),
    "log2": lambda y, x: (1 / (x * _LN2),),
    "log10": lambda y, x: (1 / (x * _LN10),),
    "cbrt": lambda y, x: (1 / (y * y * 3),),
    "hypot": lambda y, a, b: (a / y, b / y),
    "logaddexp": lambda y, a, b: (exp(a - y), exp(b - y)),
    "logaddexp2": lambda y, a, b: (_of("exp2", a - y), _of("exp2", b - y)),
    "float_power": lambda y, a, b: (b * a ** (b - 1), y * log(where_v2(a > 0, a, 1))),
    "copysign": lambda y, a, b: (sign(a) * sign(y), None),
    "floor_divide": lambda y, a, b: (None, None),
    "heaviside": lambda y, a, b: (None, None),
    "remainder": lambda y, a, b: (1, -_of("floor_divide", a, b)),
    "fmod": lambda y, a, b: (1, -_of("trunc", a / b)),
    "erf": lambda y, x: (_bell(x),),
    "erfc": lambda y, x: (-_bell(x),),
    "erfinv": lambda y, x: (1 / _bell(y),),
    "ndtr": lambda y, x: (_bell(x / math.sqrt(2)) / math.sqrt(8),),
    "ndtri": lambda y, x: (math.sqrt(8) / _bell(y / math.sqrt(2)),),
    "expit": lambda y, x: (y * (1 - y),),
    "log_expit": lambda y, x: (_of("expit", -x),),
    "logit": lambda y, x: (1 / (x * (1 - x)),),
    "gamma": lambda y, x: (y * _of("psi", x),),
    "gammaln": lambda y, x: (_of("psi", x),),
    "xlogy": lambda y, a, b: (log(b), a / b),
    "i0": lambda y, x: (_of("i1", x),),
    "j0": lambda y, x: (-_of("j1", x),),
}


@register_op("gs.UfuncReduce")
class UfuncReduce(Op):
    """`ufunc.reduce`. It splits its axes if the ufunc has a value that changes no other."""

    function: str
    dtype: DType
    axes: Ints
    keep_dims: bool

    cpu_only = True
    certain_shape = True
    traces_kernel = True
    accumulates = True

    def infer(self, x: Spec) -> Spec:
        dims = [1 if axis in self.axes else n for axis, n in enumerate(x.shape or ())]
        kept = [n for axis, n in enumerate(dims) if self.keep_dims or axis not in self.axes]
        return Spec(self.dtype, None if x.shape is None else tuple(kept))

    @property
    def _initial(self) -> dict[str, Any]:
        skips_nan = self.function in ("fmax", "fmin") and self.dtype.is_floating
        return {"initial": np.nan} if skips_nan else {}

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        reduce = ufunc_in(np, self.function).reduce
        return reduce(x, self.axes, self.dtype.numpy, keepdims=self.keep_dims, **self._initial)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        has_identity = self._initial or ufunc_in(np, self.function).identity is not None
        labels = [numbered(inputs[0])], [rules.reduced(inputs[0], self.axes, self.keep_dims)]
        return Rule(*labels, self.function if has_identity else None)


@register_op("gs.UfuncAccumulate")
class UfuncAccumulate(Op):
    """`ufunc.accumulate`."""

    function: str
    axis: int

    cpu_only = True
    certain_shape = True

    def infer(self, x: Spec) -> Spec:
        return Spec(x.dtype, x.shape)

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        return ufunc_in(np, self.function).accumulate(x, self.axis, x.dtype)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return rules.along([self.axis], inputs, outputs)


@register_op("gs.FitInteger")
class FitInteger(Op):
    """A traced Python integer as `dtype`. Like NumPy, it refuses one that does not fit."""

    dtype: DType

    raises = OverflowError
    cpu_only = True

    def infer(self, x: Spec) -> Spec:
        return Spec(self.dtype, ())

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        return np.array(int(x), self.dtype.numpy)


EXACT_OPERATORS: dict[str, Callable[[int, int], int]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul},
    **{"floor_divide": operator.floordiv, "remainder": operator.mod},
    **{"power": operator.pow, "left_shift": operator.lshift, "right_shift": operator.rshift},
}


@register_op("gs.ExactInteger")
class ExactInteger(Op):
    """Arithmetic on two traced Python integers. It fails where int64 would give another result."""

    function: str

    cpu_only = True

    @property
    def raises(self) -> type[Exception]:
        """See `Ufunc.raises`."""
        is_division = self.function in ("floor_divide", "remainder")
        return ZeroDivisionError if is_division else OverflowError

    def infer(self, x: Spec, y: Spec) -> Spec:
        return Spec(x.dtype, ())

    def kernel(self, xp: ArrayModule, x: Array, y: Array) -> Array:
        a, b = int(x), int(y)
        if self.function in ("power", "left_shift") and b > 64:
            b = 64 + b % 2  # It overflows or not just the same, and takes no time.
        result = EXACT_OPERATORS[self.function](a, b)
        if type(result) is not int or not -(1 << 63) <= result < 1 << 63:
            raise ValueError(
                f"the {self.function} of {a} and {int(y)} is no 64-bit integer, as that of traced "
                "Python integers must be; pass floats, or make the arguments static"
            )
        return np.array(result, np.int64)
