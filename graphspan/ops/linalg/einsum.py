"""Sums of products in Einstein's notation, as a series of matrix products."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Cost, Op, estimated_size, op_base, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Shape, Spec, format_shape
from graphspan.graph.user_code import warn
from graphspan.ops.base.accumulation import sum_along, widened
from graphspan.ops.base.arguments import Gradients, convert_all
from graphspan.ops.base.core import emit
from graphspan.ops.base.rules import COMPLEX, NUMBER, common_dtype
from graphspan.ops.linalg.blas import product
from graphspan.sharding.rules import Rule, Specs

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")

# A label for each axis: a letter, or for an axis of the ellipsis, its place counted from the end.
Labels = tuple[str | int, ...]
Labelled = tuple[Array, Labels]


@functools.lru_cache(maxsize=256)
def labels_of(equation: str, ranks: tuple[int, ...]) -> tuple[Labels, ...]:
    """The labels of each operand, and then those of the result."""
    *terms, result = re.split(",|->", equation)
    extras = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    for term, rank, extra in zip(terms, ranks, extras, strict=True):
        if extra < 0 or (extra and "..." not in term):
            raise ValueError(f"{term!r} in {equation!r} does not fit an operand of rank {rank}")
    if any(extras) and "..." not in result:
        raise ValueError(f"the result of {equation!r} needs '...' for the axes without a letter")

    def spelled(term: str, extra: int) -> Labels:
        before, _, after = term.partition("...")
        return (*before, *range(-extra, 0), *after)

    return tuple(map(spelled, [*terms, result], [*extras, max(extras)]))


def _lengths(equation: str, labels: Sequence[Labels], shapes: Sequence[Any]) -> dict[Any, Any]:
    """The length of each label's axes, if known. Between operands, a length of 1 is broadcast."""
    lengths: dict[Any, Any] = {}
    for term, shape in zip(labels, shapes, strict=False):
        own: dict[Any, Any] = {}
        for label, length in zip(term, shape, strict=True):
            known = lengths.get(label, 1)
            on_diagonal = length if length is None else own.setdefault(label, length)
            if on_diagonal != length or len({known, length} - {1, None}) > 1:
                raise ValueError(
                    f"the operands of {equation!r} disagree on the length of "
                    f"{label if isinstance(label, str) else '...'!r}: their shapes are "
                    + ", ".join(map(format_shape, shapes))
                )
            if known == 1 or (known is None and length != 1):
                lengths[label] = length
    return lengths


def _diagonal(xp: ArrayModule, x: Array, labels: Labels) -> Labelled:
    """A view in which each label is on one axis."""
    distinct = tuple(dict.fromkeys(labels))
    if len(distinct) == len(labels):
        return x, labels
    shape = [x.shape[labels.index(label)] for label in distinct]
    strides = [
        sum(stride for stride, its in zip(x.strides, labels, strict=True) if its == label)
        for label in distinct
    ]
    return xp.lib.stride_tricks.as_strided(x, shape, strides), distinct


def _summed(xp: ArrayModule, x: Array, labels: Labels, wanted: set[Any]) -> Labelled:
    """Sum over the axes that are not wanted, and drop those of length 1."""
    if axes := tuple(axis for axis, label in enumerate(labels) if label not in wanted):
        x = sum_along(xp, x, axes, keepdims=True)
    kept = [axis for axis, length in enumerate(x.shape) if length != 1]
    return x.reshape([x.shape[axis] for axis in kept]), tuple(labels[axis] for axis in kept)


def _arranged(x: Array, labels: Labels, groups: Sequence[Sequence[Any]]) -> Array:
    """`x` with one axis for each group of labels. A label that it lacks counts as of length 1."""
    places = [[labels.index(label) for label in group if label in labels] for group in groups]
    shape = [math.prod(x.shape[axis] for axis in group) for group in places]
    return x.transpose([axis for group in places for axis in group]).reshape(shape)


def _product(xp: ArrayModule, first: Labelled, second: Labelled, wanted: set[Any]) -> Labelled:
    (a, left), (b, right) = first, second
    batch = [label for label in left if label in right and label in wanted]
    inner = [label for label in left if label in right and label not in wanted]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]
    lengths = dict(zip(left + right, a.shape + b.shape, strict=True))
    a, b = _arranged(a, left, [batch, rows, inner]), _arranged(b, right, [batch, inner, columns])
    labels = (*batch, *rows, *columns)
    result = product(xp, a, b) if inner else a * b
    return result.reshape([lengths[label] for label in labels]), labels


def _contract(xp: ArrayModule, operands: Sequence[Labelled], result: Labels) -> Array:
    """The sum of products, with length 1 along any label of `result` that no operand varies in."""
    terms = [_summed(xp, *_diagonal(xp, widened(x), labels), set(labels)) for x, labels in operands]
    lengths = {label: n for x, labels in terms for label, n in zip(labels, x.shape, strict=True)}

    def wanted(*without: int) -> set[Any]:
        others = (labels for index, (_, labels) in enumerate(terms) if index not in without)
        return set(result).union(*others)

    def price(pair: tuple[int, int]) -> tuple[bool, int]:
        left, right = (set(terms[index][1]) for index in pair)
        return not left & right, math.prod(lengths[each] for each in (left | right) & wanted(*pair))

    terms = [_summed(xp, *term, wanted(index)) for index, term in enumerate(terms)]
    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=price)
        terms[i] = _product(xp, terms[i], terms[j], wanted(i, j))
        del terms[j]
    return _arranged(*terms[0], [[label] for label in result])


@op_base
class Contraction(Op):
    """`equation` has no spaces, and spells out its result."""

    equation: str

    def _layout(self, shapes: Sequence[Any]) -> tuple[tuple[Labels, ...], dict[Any, Any]]:
        shapes = shapes[: self.equation.count(",") + 1]
        labels = labels_of(self.equation, tuple(map(len, shapes)))
        return labels, _lengths(self.equation, labels, shapes)

    def _ranked(self, inputs: Sequence[Spec]) -> list[Shape]:
        """The operands' shapes, with the ranks that the equation tells."""
        terms = self.equation.partition("->")[0].split(",")
        return [
            (None,) * len(term) if x.shape is None and "..." not in term else x.shape
            for x, term in zip(inputs, terms, strict=False)
        ]

    def work(self, *inputs: Array) -> int:
        return math.prod(self._layout([x.shape for x in inputs])[1].values())

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        cost, shapes = super().cost(inputs, outputs), self._ranked(inputs)
        if None in shapes or len(shapes) != 2:
            return cost
        terms = inputs[0]._replace(shape=tuple(self._layout(shapes)[1].values()))
        return cost._replace(flops=2 * estimated_size(terms))


@register_op("Einsum")
class Einsum(Contraction):
    traces_kernel = True
    accumulates = True

    def infer(self, *inputs: Spec) -> Spec:
        dtype, shapes = common_dtype(NUMBER + COMPLEX, *inputs), self._ranked(inputs)
        if None in shapes:
            return Spec(dtype, None)
        labels, lengths = self._layout(shapes)
        return Spec(dtype, tuple(lengths[label] for label in labels[-1]))

    def kernel(self, xp: ArrayModule, *inputs: Array) -> Array:
        labels, _ = self._layout([x.shape for x in inputs])
        result = _contract(xp, list(zip(inputs, labels, strict=False)), labels[-1])
        return result.astype(inputs[0].dtype, copy=False)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        slots = range(len(node.inputs))
        return [emit(EinsumGrad(self.equation, slot), *node.inputs, dy) for slot in slots]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        *given, result = labels_of(self.equation, tuple(x.rank or 0 for x in inputs))
        return Rule(given, [result], "add", stretches=True)


@register_op("_EinsumGrad")
class EinsumGrad(Contraction):
    """The gradient for operand `slot`, given all operands and then the result's gradient."""

    slot: int

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(inputs[self.slot].dtype, inputs[self.slot].shape)

    def kernel(self, xp: ArrayModule, *inputs: Array) -> Array:
        others = list(zip(inputs, self._layout([x.shape for x in inputs])[0], strict=True))
        x, labels = others.pop(self.slot)
        dx = xp.zeros(x.shape, x.dtype)
        target, labels = _diagonal(xp, dx, labels)
        # Along an axis where the operand was broadcast, its gradient is a sum.
        varying = tuple(each for each, n in zip(labels, target.shape, strict=True) if n != 1)
        total = _contract(xp, others, varying)
        target[...] = _arranged(total, varying, [[label] for label in labels])
        return dx

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        inputs = [dz if slot == self.slot else x for slot, x in enumerate(node.inputs)]
        gradients: Gradients = [
            None if slot == self.slot else emit(EinsumGrad(self.equation, slot), *inputs)
            for slot in range(len(inputs) - 1)
        ]
        return [*gradients, emit(Einsum(self.equation), *inputs[:-1])]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        given: list[Any] = [*labels_of(self.equation, tuple(x.rank or 0 for x in inputs[:-1]))]
        pairs = zip(given[self.slot], outputs[0].shape or (), strict=True)
        given[self.slot] = [None if length == 1 else label for label, length in pairs]
        return Rule(given, [given[self.slot]], "add", stretches=True, shaped_like=self.slot)


def einsum(
    equation: str, *inputs: Any, name: str | None = None, optimize: str = "greedy"
) -> Tensor:
    """The sum of products that `equation` describes, such as "bij,bjk->bik", as in NumPy.

    Operands are multiplied in pairs, the smallest product first, which is `optimize="greedy"`.
    """
    if optimize not in ("greedy", "auto"):
        warn(f"optimize={optimize!r} has no effect: einsum is greedy")
    with name_scope(name, "einsum", inputs) as scope:
        op = Einsum(spelled_out(equation, len(inputs)))
        return emit(op, *convert_all(inputs, "inputs"), name=scope)


def spelled_out(equation: str, count: int) -> str:
    """The equation without spaces, and with its result. Raises ValueError if it is malformed."""
    if not isinstance(equation, str):
        raise TypeError(f"the equation must be a string, such as 'ij,jk->ik'; got {equation!r}")
    operands, arrow, result = "".join(equation.split()).partition("->")
    terms, letters = operands.split(","), Counter(filter(str.isalpha, operands))
    if not arrow:
        single = sorted(letter for letter, uses in letters.items() if uses == 1)
        result = "..." * ("..." in operands) + "".join(single)
    if not all(map(_TERM.fullmatch, [*terms, result])):
        raise ValueError(f"cannot read {equation!r}: each term is letters and at most one '...'")
    if len(terms) != count:
        raise ValueError(f"{equation!r} has {len(terms)} operands, but {count} were given")
    for letter in filter(str.isalpha, result):
        if letter not in letters or result.count(letter) > 1:
            raise ValueError(
                f"{letter!r} in the result of {equation!r} must be in an operand, and not repeated"
            )
    return f"{operands}->{result}"
