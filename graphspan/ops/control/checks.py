"""Ops that fail a step when its values are wrong."""

from collections.abc import Callable
from typing import Any, Protocol

from graphspan._bfloat16 import float_info
from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Spec
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.base.arguments import Gradients, apply
from graphspan.ops.base.core import (
    add_node,
    convert_alike,
    convert_to_tensor,
    emit,
    is_tensor,
    no_op,
)
from graphspan.ops.base.rules import BOOL, FLOAT, INDEX, check_kind, check_rank
from graphspan.ops.math.elementwise import logic
from graphspan.ops.math.reductions import reduce_all
from graphspan.sharding.rules import Rule, Specs, numbered


@register_op("Assert")
class AssertOp(Op):
    summarize: int

    stateful = True
    cpu_only = True

    def infer(self, condition: Spec, *data: Spec) -> list[Spec]:
        check_kind(BOOL, condition.dtype, "the condition")
        return []

    def work(self, condition: Array, *data: Array) -> int:
        return 1

    def kernel(self, xp: ArrayModule, condition: Array, *data: Array) -> tuple[()]:
        if condition.shape != (1,):
            check_rank(condition.shape, 0, "the condition")
        if not condition:
            shown = [summarized(x, self.summarize) for x in data]
            raise ValueError(" ".join(["assertion failed:", *shown]))
        return ()

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        corner = slice(self.summarize + 1)  # One more shows that there are more.

        def trim(condition: Tensor, *data: Tensor) -> list[Tensor]:
            return [condition, *(x[(corner,) * x.spec.rank] if x.spec.rank else x for x in data)]

        return Rule([], [], trim=trim) if self.summarize >= 0 else None


def summarized(x: Array, count: int) -> str:
    """The first `count` elements in brackets, or all if it is negative."""
    shown = x.flat[: count if count >= 0 else None]
    words = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in shown]
    return f"[{' '.join(words)}{'...' if len(words) < x.size else ''}]"


def Assert(
    condition: Any, data: Any, summarize: int | None = None, name: str | None = None
) -> Operation:
    """An operation that fails the step with InvalidArgumentError unless `condition` is true.

    The message holds `summarize` elements of each tensor in `data`: 3 by default, and all for -1.
    Like any operation, it runs only when it is fetched or is a control dependency.
    """
    if is_tensor(data) or isinstance(data, str | bytes):
        raise TypeError(f"data must be a list of tensors and strings; got {data!r}")
    data = list(data)
    with name_scope(name, "Assert", [condition, data]):
        inputs = [convert_to_tensor(condition, name="condition")]
        inputs += [convert_to_tensor(item, name=f"data_{i}") for i, item in enumerate(data)]
        return add_node(AssertOp(3 if summarize is None else int(summarize)), inputs)


def _assert_all(
    compare: Callable[[Any, Any], Tensor],
    claim: str,
    operands: dict[str, Any],
    data: Any,
    summarize: int | None,
    message: Any,
    name: str,
) -> Operation:
    """Assert that `compare` holds everywhere, between two operands or between one and zero."""
    with name_scope(name, values=[*operands.values(), data]):
        tensors = convert_alike(**operands)
        holds = compare(tensors[0], tensors[1] if len(tensors) > 1 else 0)
        if data is None:
            data = [f"Condition {claim} did not hold element-wise:"]
            for label, tensor in zip(operands, tensors, strict=True):
                data += [f"{label} ({tensor.name}) =", tensor]
        return Assert(reduce_all(holds), data if message is None else [message, *data], summarize)


class _AssertComparison(Protocol):
    def __call__(
        self,
        x: Any,
        y: Any,
        data: Any = None,
        summarize: int | None = None,
        message: Any = None,
        name: str | None = None,
    ) -> Operation: ...


def _comparison(kind: str, compare: Callable[[Any, Any], Tensor], claim: str) -> _AssertComparison:
    def check(
        x: Any,
        y: Any,
        data: Any = None,
        summarize: int | None = None,
        message: Any = None,
        name: str | None = None,
    ) -> Operation:
        return _assert_all(compare, claim, {"x": x, "y": y}, data, summarize, message, name or kind)

    check.__name__ = check.__qualname__ = kind
    check.__doc__ = f"An `Assert` that `{claim}` for every element."
    return check


assert_equal = _comparison("assert_equal", logic.equal, "x == y")
assert_none_equal = _comparison("assert_none_equal", logic.not_equal, "x != y")
assert_less = _comparison("assert_less", logic.less, "x < y")
assert_less_equal = _comparison("assert_less_equal", logic.less_equal, "x <= y")
assert_greater = _comparison("assert_greater", logic.greater, "x > y")
assert_greater_equal = _comparison("assert_greater_equal", logic.greater_equal, "x >= y")


class _AssertSign(Protocol):
    def __call__(
        self,
        x: Any,
        data: Any = None,
        summarize: int | None = None,
        message: Any = None,
        name: str | None = None,
    ) -> Operation: ...


def _sign(kind: str, compare: Callable[[Any, Any], Tensor], claim: str) -> _AssertSign:
    def check(
        x: Any,
        data: Any = None,
        summarize: int | None = None,
        message: Any = None,
        name: str | None = None,
    ) -> Operation:
        return _assert_all(compare, claim, {"x": x}, data, summarize, message, name or kind)

    check.__name__ = check.__qualname__ = kind
    check.__doc__ = f"An `Assert` that `{claim}` for every element."
    return check


assert_positive = _sign("assert_positive", logic.greater, "x > 0")
assert_non_negative = _sign("assert_non_negative", logic.greater_equal, "x >= 0")
assert_negative = _sign("assert_negative", logic.less, "x < 0")
assert_non_positive = _sign("assert_non_positive", logic.less_equal, "x <= 0")


def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    data: Any = None,
    summarize: int | None = None,
    message: Any = None,
    name: str | None = None,
) -> Operation:
    """An `Assert` that `abs(x - y) < atol + rtol * abs(y)` for every element.

    Both tolerances are by default 10 times the machine epsilon of the dtype.
    """

    def near(x: Tensor, y: Tensor) -> Tensor:
        default = 10 * float(float_info(check_kind(FLOAT, x.dtype, "x").numpy).eps)
        relative, absolute = (default if given is None else given for given in (rtol, atol))
        return abs(x - y) < abs(y) * relative + absolute

    claim, name = "x and y equal to tolerance", name or "assert_near"
    return _assert_all(near, claim, {"x": x, "y": y}, data, summarize, message, name)


def assert_rank(
    x: Any,
    rank: Any,
    data: Any = None,
    summarize: int | None = None,
    message: Any = None,
    name: str | None = None,
) -> Operation:
    """An `Assert` that `x` has this rank. Raises ValueError now if it is known to have another."""
    name = name or "assert_rank"
    return _assert_rank(logic.equal, "rank", x, rank, data, summarize, message, name)


def assert_rank_at_least(
    x: Any,
    rank: Any,
    data: Any = None,
    summarize: int | None = None,
    message: Any = None,
    name: str | None = None,
) -> Operation:
    """Like `assert_rank`, but a higher rank passes too."""
    claim, name = "rank at least", name or "assert_rank_at_least"
    return _assert_rank(logic.greater_equal, claim, x, rank, data, summarize, message, name)


def _assert_rank(
    compare: Callable[[Any, Any], Tensor],
    claim: str,
    x: Any,
    rank: Any,
    data: Any,
    summarize: int | None,
    message: Any,
    name: str,
) -> Operation:
    with name_scope(name, values=[x, rank, data]):
        x, rank = convert_to_tensor(x, name="x"), convert_to_tensor(rank, name="rank")
        check_kind(INDEX, rank.dtype, "rank")
        check_rank(rank.spec.shape, 0, "rank")
        holds = compare(cast(shapes.rank(x), rank.dtype), rank)
        wanted = f"{x.name} must have {claim}"
        if holds.spec.value is None:
            data = [wanted, rank, "but has shape", shapes.shape(x)] if data is None else data
            return Assert(holds, data if message is None else [message, *data], summarize)
        if not holds.spec.value:
            prefix = "" if message is None else f"{message}: "
            raise ValueError(f"{prefix}{wanted} {rank.spec.value}, but has shape {x.shape}")
        return no_op("static_checks_determined_all_ok")


@register_op("CheckNumerics")
class CheckNumerics(Op):
    message: str

    stateful = True

    def infer(self, x: Spec) -> Spec:
        return Spec(check_kind(FLOAT, x.dtype), x.shape)

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        if not xp.isfinite(x).all():
            found = [word for word, test in [("Inf", xp.isinf), ("NaN", xp.isnan)] if test(x).any()]
            raise ValueError(f"{self.message} : Tensor had {' and '.join(found)} values")
        return x

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [emit(CheckNumerics(f"in the gradient: {self.message}"), dy)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return Rule([numbered(inputs[0])], [numbered(inputs[0])], together=True)


def check_numerics(tensor: Any, message: str, name: str | None = None) -> Tensor:
    """`tensor` itself. If it or its gradient has a NaN or an infinity, the step fails."""
    if not isinstance(message, str):
        raise TypeError(f"the message must be a string; got {message!r}")
    return apply(CheckNumerics(message), name, tensor=tensor)
