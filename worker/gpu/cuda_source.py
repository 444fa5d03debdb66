"""The CUDA source of a fused group.

Sizes are parameters, so one kernel serves all shapes that broadcast alike. Only numbers and the
names in this file enter the text.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from graphspan.worker.fusion.layout import Dims
from graphspan.worker.fusion.symbols import Primitive

KERNEL_NAME = "graphspan_fused"
MAX_BLOCK = 256

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_FUNCTIONS = {name: name for name in ("sqrt", "exp", "log", "tanh", "erf", "sin", "cos")}
_FUNCTIONS["absolute"] = "fabs"
# The primitive that joins two values, and the value to begin with.
_ROW_REDUCTIONS = {
    "row_sum": ("add", "0"),
    "row_mean": ("add", "0"),
    "row_max": ("maximum", "-infinity"),
    "row_min": ("minimum", "infinity"),
}
_FORMS = {"fill": "{}", "negative": "-{}"}
_FORMS |= {"maximum": "maximum({}, {})", "minimum": "minimum({}, {})"}
PRIMITIVES = frozenset({*_OPERATORS, *_FUNCTIONS, *_ROW_REDUCTIONS, *_FORMS})
_NOT_FINITE = {"inf": "infinity", "-inf": "-infinity", "nan": "infinity - infinity"}
# Unlike CUDA's own, these pass NaN on.
_PREAMBLE = """\
__device__ inline T maximum(T a, T b) { return a != a || a > b ? a : b; }
__device__ inline T minimum(T a, T b) { return a != a || a < b ? a : b; }
"""

# Element `i` of the full shape is at the sum of `i / divisor % length * stride` in an operand.
Run = tuple[int, int, int]


def runs(shape: Dims, full: Dims) -> list[Run] | None:
    """One for each stretch of axes along which `shape` is not broadcast; None if it is `full`."""
    if shape == full:
        return None
    found, divisor, stride = [], 1, 1
    axes = [(own > 1, n) for own, n in zip(shape, full, strict=True) if n > 1]
    for present, stretch in itertools.groupby(reversed(axes), lambda axis: axis[0]):
        length = math.prod(n for _, n in stretch)
        if present:
            found.append((divisor, length, stride))
            stride *= length
        divisor *= length
    return found


def by_rows(primitives: Sequence[Primitive]) -> bool:
    """Whether the kernel takes a block for each row, rather than a thread for each element."""
    return any(primitive.name in _ROW_REDUCTIONS for primitive in primitives)


def kernel_source(
    primitives: Sequence[Primitive],
    double: bool,
    operands: Mapping[int, int | None],
    stored: Sequence[int],
    per_row: Collection[int],
) -> str:
    """`operands` gives the number of runs of each value that is loaded.

    The kernel takes: the number of elements, or the length of a row; infinity; each operand, with
    the numbers of its runs; and an array for each stored value. Those in `per_row` have one
    element for each row. A block's size must be a power of two.
    """
    writer = _Writer(primitives, double, operands)
    parameters = ["unsigned count", "T infinity"]
    for value, count in operands.items():
        parameters.append(f"const T* __restrict__ in{writer.number(value)}")
        for run in range(count or 0):
            parameters += [f"unsigned {part}{writer.number(value)}_{run}" for part in "dls"]
    parameters += [f"T* __restrict__ out{writer.number(value)}" for value in stored]
    body = writer.rows(stored, per_row) if by_rows(primitives) else writer.elements(stored)
    return (
        f"typedef {'double' if double else 'float'} T;\n{_PREAMBLE}"
        f'extern "C" __global__ void {KERNEL_NAME}({", ".join(parameters)}) {{\n'
        + "".join(f"  {line}\n" for line in body)
        + "}\n"
    )


class _Writer:
    def __init__(
        self, primitives: Sequence[Primitive], double: bool, operands: Mapping[int, int | None]
    ) -> None:
        self._primitives = primitives
        self._suffix = "" if double else "f"
        self._operands = operands
        # Numbered afresh, so that like groups get the same text, and are compiled once.
        values = [*operands, *(primitive.result for primitive in primitives)]
        self._numbers = {value: number for number, value in enumerate(values)}

    def number(self, value: int) -> int:
        return self._numbers[value]

    def _name(self, value: int) -> str:
        return f"v{self._numbers[value]}"

    def elements(self, stored: Sequence[int]) -> Iterator[str]:
        yield "const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;"
        yield "if (i >= count) return;"
        yield from self._compute(stored)
        yield from (f"out{self.number(value)}[i] = {self._name(value)};" for value in stored)

    def rows(self, stored: Sequence[int], per_row: Collection[int]) -> Iterator[str]:
        """A pass for each reduction, and one for the results. The row stays in the cache."""
        yield f"__shared__ T partial[{MAX_BLOCK}];"
        yield "const unsigned first = blockIdx.x * count, own = threadIdx.x;"
        each = "for (unsigned i = first + own; i < first + count; i += blockDim.x) {"
        for primitive in self._primitives:
            if primitive.name not in _ROW_REDUCTIONS:
                continue
            (join, start), [operand] = _ROW_REDUCTIONS[primitive.name], primitive.operands
            result = self._name(primitive.result)
            yield f"T {result} = {start};"
            yield each
            yield from (f"  {line}" for line in self._compute([operand]))
            yield f"  {result} = {self._expression(join, result, self._name(operand))};"
            yield "}"
            yield f"partial[own] = {result};"
            yield "__syncthreads();"
            yield "for (unsigned half = blockDim.x / 2; half; half /= 2) {"
            joined = self._expression(join, "partial[own]", "partial[own + half]")
            yield f"  if (own < half) partial[own] = {joined};"
            yield "  __syncthreads();"
            yield "}"
            yield f"{result} = partial[0]{' / count' if primitive.name == 'row_mean' else ''};"
            yield "__syncthreads();"
        yield each
        yield from (f"  {line}" for line in self._compute(stored))
        for value in stored:
            where = "if (i == first) out{}[blockIdx.x]" if value in per_row else "out{}[i]"
            yield f"  {where.format(self.number(value))} = {self._name(value)};"
        yield "}"

    def _compute(self, wanted: Sequence[int]) -> Iterator[str]:
        """Define these values for the element `i`, given the reductions that they depend on."""
        needed, lines = set(wanted), []
        for name, result, operands, constant in reversed(self._primitives):
            if result in needed and name not in _ROW_REDUCTIONS:
                needed.update(operands)
                number = _NOT_FINITE.get(repr(constant), repr(constant))
                terms = [number] if name == "fill" else map(self._name, operands)
                lines.append(f"const T {self._name(result)} = {self._expression(name, *terms)};")
        for value, count in self._operands.items():
            if value in needed:
                n = self.number(value)
                parts = [f"i / d{n}_{run} % l{n}_{run} * s{n}_{run}" for run in range(count or 0)]
                yield f"const T v{n} = in{n}[{'i' if count is None else ' + '.join(parts) or 0}];"
        yield from reversed(lines)

    def _expression(self, name: str, *terms: str) -> str:
        if name in _OPERATORS:
            return f" {_OPERATORS[name]} ".join(terms)
        if name in _FUNCTIONS:
            return f"{_FUNCTIONS[name]}{self._suffix}({terms[0]})"
        return _FORMS[name].format(*terms)
