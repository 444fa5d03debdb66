"""Softmax, and the cross-entropy losses that start from logits."""

from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape, merge_shapes
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.array.creation import is_zeros
from graphspan.ops.array.shapes import expand_dims
from graphspan.ops.base.accumulation import accumulator, narrowed, wide_sum, widened
from graphspan.ops.base.arguments import (
    Gradients,
    Ints,
    apply,
    as_given,
    convert_indices,
    holds_tensor,
    int_argument,
    leading,
    read_int,
    renamed,
    static_int,
)
from graphspan.ops.base.core import add_node, convert_to_tensor, emit, stop_gradient
from graphspan.ops.base.rules import (
    FLOAT,
    INDEX,
    check_kind,
    check_min_rank,
    common_dtype,
    merged_shape,
    normalize_axis,
)
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.indexing.row_kernels import check_indices
from graphspan.ops.math import ranges
from graphspan.ops.math.elementwise.base import Binary
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import exp, log
from graphspan.ops.math.reductions import reduce_max, reduce_sum
from graphspan.ops.nn.activations import sigmoid
from graphspan.sharding import rules
from graphspan.sharding.rules import Rule, Specs, numbered


def _shifted(xp: ArrayModule, logits: Array, axis: int, out: Array = None) -> Array:
    """The widened logits less their maximum, so that no exponential overflows.

    The result is a new array, or `out` if that is wide enough.
    """
    normalize_axis(axis, logits.ndim)
    wide = widened(logits)
    if wide is not logits and (out is None or out.dtype != wide.dtype):
        out = wide
    return xp.subtract(wide, wide.max(axis, None, True) if wide.size else 0, out=out)


@op_base
class Normalizer(Op):
    """Turns the logits along `axis` into a distribution."""

    axis: int | None

    in_place = True
    host_inputs = (1,)
    certain_shape = True

    def infer(self, logits: Spec, axis: Spec | None = None) -> Spec:
        check_min_rank(logits.shape, 1, "logits")
        at = static_int(self.axis, axis, "axis")
        if at is not None and logits.shape is not None:
            normalize_axis(at, len(logits.shape))
        return Spec(check_kind(FLOAT, logits.dtype, "logits"), logits.shape)

    def result_shape(self, logits: Array, axis: Array = None) -> Ints:
        return tuple(logits.shape)

    def mixed_axes(self, rank: int) -> Ints | None:
        return None if self.axis is None else (self.axis,)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        if (at := static_int(self.axis, rules.optional(inputs, 1), "axis")) is None:
            return None
        return rules.along(
            [at], inputs[:1], outputs, lambda x, *_: cast(self.from_parts(x, at), x.dtype)
        )

    def from_parts(self, x: Tensor, axis: int) -> Tensor:
        """The result from reductions, for an axis that is split."""
        raise NotImplementedError


def _centred(x: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """The logits less their maximum, the exponentials of those, and their total."""
    centred = widen(x) - widen(reduce_max(x, axis, True))
    weights = exp(centred)
    return centred, weights, reduce_sum(weights, axis, True)


@register_op("Softmax")
class Softmax(Normalizer):
    def kernel(self, xp: ArrayModule, x: Array, axis: Array = None, *, out: Array = None) -> Array:
        at = read_int(self.axis, axis, "axis")
        odds = _shifted(xp, x, at, out)
        xp.exp(odds, out=odds)
        odds /= wide_sum(xp, odds, (at,), True)
        return narrowed(odds, x.dtype, out)

    def loop_form(self, xp: ArrayModule, x: Array) -> Array:
        odds = xp.exp(x - x.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node, _through_softmax(node.outputs[0], dy, as_given(node, self.axis)))

    def from_parts(self, x: Tensor, axis: int) -> Tensor:
        _, weights, total = _centred(x, axis)
        return weights / total


def _through_softmax(probabilities: Tensor, dy: Tensor, axis: Any) -> Tensor:
    wide, weights = widen(dy), widen(probabilities)
    return cast((wide - reduce_sum(wide * weights, axis, keepdims=True)) * weights, dy.dtype)


def softmax(logits: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Tensor:
    """`exp(logits)` scaled to sum to 1 along `axis`, which is the last by default."""
    return _normalize(Softmax, logits, renamed("axis", axis, "dim", dim), name)


@register_op("LogSoftmax")
class LogSoftmax(Normalizer):
    def kernel(self, xp: ArrayModule, x: Array, axis: Array = None, *, out: Array = None) -> Array:
        at = read_int(self.axis, axis, "axis")
        shifted = _shifted(xp, x, at, out)
        shifted -= xp.log(wide_sum(xp, xp.exp(shifted), (at,), True))
        return narrowed(shifted, x.dtype, out)

    def loop_form(self, xp: ArrayModule, x: Array) -> Array:
        shifted = x - x.max(-1, keepdims=True)
        return shifted - xp.log(xp.exp(shifted).sum(-1, keepdims=True))

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        wide = widen(dy)
        total = reduce_sum(wide, as_given(node, self.axis), keepdims=True)
        return leading(node, cast(wide - total * exp(widen(node.outputs[0])), dy.dtype))

    def from_parts(self, x: Tensor, axis: int) -> Tensor:
        centred, _, total = _centred(x, axis)
        return centred - log(total)


def log_softmax(logits: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Tensor:
    """`log(softmax(logits, axis))`, without underflow."""
    return _normalize(LogSoftmax, logits, renamed("axis", axis, "dim", dim), name)


def _normalize(op: type[Normalizer], logits: Any, axis: Any, name: str | None) -> Tensor:
    with name_scope(name, op.type, [logits, axis]) as scope:
        x = convert_to_tensor(logits, name="logits")
        at, inputs = int_argument(-1 if axis is None else axis, "axis")
        return emit(op(at), x, *inputs, name=scope)


def _logits_gradient(node: Operation, dloss: Tensor, dslope: Tensor, axis: int) -> Tensor:
    """For a loss whose second output is its slope, `softmax(logits) - labels`."""
    gradient = expand_dims(dloss, axis) * node.outputs[1]
    if is_zeros(dslope):  # As it always is, except in a derivative of a derivative.
        return gradient
    return gradient + _through_softmax(softmax(node.inputs[0], axis), dslope, axis)


def _same_shape(logits: Shape, labels: Shape) -> Shape:
    return merged_shape("logits and labels", logits, labels)


def _require(labels: Any, logits: Any) -> None:
    if labels is None or logits is None:
        raise ValueError("both labels and logits must be given")


@register_op("SoftmaxCrossEntropyWithLogits")
class SoftmaxCrossEntropy(Op):
    axis: int

    def infer(self, logits: Spec, labels: Spec) -> list[Spec]:
        dtype, shape = common_dtype(FLOAT, logits, labels), _same_shape(logits.shape, labels.shape)
        if shape is None:
            return [Spec(dtype, None)] * 2
        axis = normalize_axis(self.axis, len(shape))
        return [Spec(dtype, shape[:axis] + shape[axis + 1 :]), Spec(dtype, shape)]

    def kernel(self, xp: ArrayModule, logits: Array, labels: Array) -> tuple[Array, Array]:
        if logits.shape != labels.shape:
            _same_shape(logits.shape, labels.shape)
        shifted = _shifted(xp, logits, self.axis)
        slope = xp.exp(shifted)
        total = wide_sum(xp, slope, (self.axis,), True)
        slope /= total
        slope -= labels
        terms = xp.subtract(xp.log(total), shifted, out=shifted)
        terms *= labels
        loss = wide_sum(xp, terms, (self.axis,))
        return narrowed(loss, logits.dtype), narrowed(slope, logits.dtype)

    def gradient(self, node: Operation, dloss: Tensor, dslope: Tensor) -> Gradients:
        dlabels = expand_dims(-dloss, self.axis) * log_softmax(node.inputs[0], self.axis)
        return [
            _logits_gradient(node, dloss, dslope, self.axis),
            dlabels if is_zeros(dslope) else dlabels - dslope,
        ]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        at, labels = self.axis % (inputs[0].rank or 1), numbered(inputs[0])

        def from_parts(logits: Tensor, wanted: Tensor) -> list[Tensor]:
            centred, weights, total = _centred(logits, at)
            loss = reduce_sum((log(total) - centred) * widen(wanted), at)
            return [cast(y, logits.dtype) for y in (loss, weights / total - widen(wanted))]

        kept = rules.reduced(inputs[0], [at], keep_dims=False)
        return Rule([labels, labels], [kept, labels], whole=[at], otherwise=from_parts)


def softmax_cross_entropy_with_logits_v2(
    labels: Any, logits: Any, axis: int | None = None, name: str | None = None, dim: Any = None
) -> Tensor:
    """The cross-entropy from the distributions `labels` to `softmax(logits)`, along `axis`.

    The gradient reaches both arguments, and takes each distribution to sum to 1.
    """
    _require(labels, logits)
    axis = renamed("axis", axis, "dim", dim)
    with name_scope(name, "softmax_cross_entropy_with_logits", [logits, labels]) as scope:
        at, _ = int_argument(-1 if axis is None else axis, "axis")
        if at is None:
            raise TypeError("the axis of the classes must be an integer, not a tensor")
        x = convert_to_tensor(logits, name="logits")
        target = cast(convert_to_tensor(labels, name="labels", dtype_hint=x.dtype), x.dtype)
        return add_node(SoftmaxCrossEntropy(at), [x, target], scope).outputs[0]


def softmax_cross_entropy_with_logits(
    *,
    labels: Any = None,
    logits: Any = None,
    dim: int = -1,
    name: str | None = None,
    axis: int | None = None,
) -> Tensor:
    """Like `softmax_cross_entropy_with_logits_v2`, but no gradient reaches `labels`."""
    _require(labels, logits)
    axis = renamed("axis", axis, "dim", None if dim == -1 else dim)
    with name_scope(name, "softmax_cross_entropy_with_logits_sg", [logits, labels]) as scope:
        fixed = stop_gradient(labels, "labels_stop_gradient") if holds_tensor(labels) else labels
        return softmax_cross_entropy_with_logits_v2(fixed, logits, axis, scope)


@register_op("SparseSoftmaxCrossEntropyWithLogits")
class SparseSoftmaxCrossEntropy(Op):
    def infer(self, logits: Spec, labels: Spec) -> list[Spec]:
        dtype = check_kind(FLOAT, logits.dtype, "logits")
        check_kind(INDEX, labels.dtype, "labels")
        shape = _examples_shape(logits.shape, labels.shape)
        classes = logits.shape[-1] if logits.shape else None
        return [Spec(dtype, shape), Spec(dtype, None if shape is None else (*shape, classes))]

    def kernel(self, xp: ArrayModule, logits: Array, labels: Array) -> tuple[Array, Array]:
        if not logits.ndim or logits.shape[:-1] != labels.shape:
            _examples_shape(logits.shape, labels.shape)
        classes = logits.shape[-1]
        check_indices(labels, classes, "label")
        slope = _shifted(xp, logits, -1, xp.empty(logits.shape, accumulator(logits.dtype)))
        flat = slope.reshape(-1)
        targets = xp.arange(0, flat.size, classes or 1) + labels.reshape(-1)
        picked = flat.take(targets)
        xp.exp(flat, out=flat)
        total = wide_sum(xp, slope, (-1,), True)
        slope /= total
        flat[targets] -= 1
        loss = (xp.log(total.reshape(-1)) - picked).reshape(labels.shape)
        return narrowed(loss, logits.dtype), narrowed(slope, logits.dtype)

    def gradient(self, node: Operation, dloss: Tensor, dslope: Tensor) -> Gradients:
        return [_logits_gradient(node, dloss, dslope, -1), None]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        labels = numbered(inputs[0])

        def from_parts(logits: Tensor, wanted: Tensor) -> list[Tensor]:
            centred, weights, total = _centred(logits, -1)
            classes = ranges.range(shapes.shape(logits)[-1])
            is_wanted = equal(classes, gather(classes, wanted)[..., None])  # A bad label fails.
            loss = log(total[..., 0]) - reduce_sum(where_v2(is_wanted, centred, 0), -1)
            slope = weights / total - cast(is_wanted, total.dtype)
            return [cast(y, logits.dtype) for y in (loss, slope)]

        return Rule(
            [labels, labels[:-1]], [labels[:-1], labels], whole=labels[-1:], otherwise=from_parts
        )


def _examples_shape(logits: Shape, labels: Shape) -> Shape:
    check_min_rank(logits, 1, "logits")
    if logits is None:
        return labels
    if not compatible(logits[:-1], labels):
        raise ValueError(
            f"logits of shape {format_shape(logits)} need labels of shape "
            f"{format_shape(logits[:-1])}, one class for each example; got {format_shape(labels)}"
        )
    return merge_shapes(logits[:-1], labels)


def sparse_softmax_cross_entropy_with_logits(
    *, labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    """`-log(softmax(logits))` of the class in `labels`, which fails the step if out of range."""
    _require(labels, logits)
    with name_scope(name, "SparseSoftmaxCrossEntropyWithLogits", [labels, logits]):
        inputs = [convert_to_tensor(logits, name="logits"), convert_indices(labels, "labels")]
        return add_node(SparseSoftmaxCrossEntropy(), inputs, name).outputs[0]


@register_op("_SigmoidCrossEntropy")
class SigmoidCrossEntropy(Binary):
    def infer(self, logits: Spec, labels: Spec) -> Spec:
        return Spec(common_dtype(FLOAT, logits, labels), _same_shape(logits.shape, labels.shape))

    def kernel(self, xp: ArrayModule, x: Array, labels: Array, *, out: Array = None) -> Array:
        if x.shape != labels.shape:
            _same_shape(x.shape, labels.shape)
        return xp.add(xp.maximum(x, 0) - x * labels, xp.log1p(xp.exp(-xp.absolute(x))), out=out)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        logits, labels = node.inputs
        return [dy * (sigmoid(logits) - labels), -dy * logits]


def sigmoid_cross_entropy_with_logits(
    *, labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    """The cross-entropy from each probability in `labels` to that in `sigmoid(logits)`."""
    _require(labels, logits)
    return apply(SigmoidCrossEntropy(), name, "logistic_loss", logits=logits, labels=labels)
