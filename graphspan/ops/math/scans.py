"""Running sums and products."""

from typing import Any, ClassVar

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.casting import cast, wide_dtype, widen
from graphspan.ops.base.accumulation import accumulator, narrowed
from graphspan.ops.base.arguments import (
    Gradients,
    as_given,
    int_argument,
    leading,
    read_int,
    static_int,
)
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rules import COMPLEX, NUMBER, check_kind, normalize_axis
from graphspan.ops.math.elementwise.arithmetic import Add, Mul
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.no_nan import div_no_nan
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.reductions import Prod, Sum
from graphspan.ops.math.running_sums import running_sums
from graphspan.sharding import rules
from graphspan.sharding.rules import Part, Rule, Shard, Specs, numbered


@op_base
class Scan(Op):
    """Its result for no elements is `identity`."""

    axis: int | None
    exclusive: bool
    reverse: bool

    identity: ClassVar[int]

    host_inputs = (1,)

    def infer(self, x: Spec, axis: Spec | None = None) -> Spec:
        at = static_int(self.axis, axis, "axis")
        if at is not None and x.rank is not None:
            normalize_axis(at, x.rank)
        return Spec(check_kind(NUMBER + COMPLEX, x.dtype), x.shape)

    def kernel(self, xp: ArrayModule, x: Array, axis: Array = None) -> Array:
        at = normalize_axis(read_int(self.axis, axis, "axis"), x.ndim)
        source, lead = x, (slice(None),) * at
        target = result = xp.empty(x.shape, source.dtype)
        if self.reverse:
            source, target = xp.flip(source, at), xp.flip(target, at)
        if self.exclusive:
            target[(*lead, slice(1))] = self.identity
            source, target = source[(*lead, slice(-1))], target[(*lead, slice(1, None))]
        self.scan(xp, source, at, target)
        return result

    def scan(self, xp: ArrayModule, x: Array, axis: int, out: Array) -> None:
        """Fill `out` with the result for each element and those before it."""
        raise NotImplementedError

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        if (given := static_int(self.axis, rules.optional(inputs, 1), "axis")) is None:
            return None
        at, dtype = given % (inputs[0].rank or 1), inputs[0].dtype
        total, join = (Prod, Mul) if self.identity else (Sum, Add)
        if wide_dtype(dtype) is not dtype:
            return rules.along(
                [at], inputs[:1], outputs, lambda x, *axis: cast(emit(self, widen(x), *axis), dtype)
            )

        def local(shard: Shard) -> Part:
            own = shard.emit(self, *shard.inputs)
            peers = [*shard.peers(at)][:: -1 if self.reverse else 1]
            if not (earlier := peers[: peers.index(shard)]):
                return own
            totals = [peer.emit(total((at,), True), peer.inputs[0]) for peer in earlier]
            return shard.emit(join(), shard.all_reduce(totals, str(total.joins)), own)

        return Rule([numbered(inputs[0])], [numbered(inputs[0])], local=local)


@register_op("Cumsum")
class Cumsum(Scan):
    identity = 0

    def scan(self, xp: ArrayModule, x: Array, axis: int, out: Array) -> None:
        running_sums(xp, x, axis, out)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        axis = as_given(node, self.axis)
        return leading(node, cumsum(dy, axis, self.exclusive, not self.reverse))


@register_op("Cumprod")
class Cumprod(Scan):
    identity = 1

    def scan(self, xp: ArrayModule, x: Array, axis: int, out: Array) -> None:
        wide = accumulator(x.dtype)
        narrowed(xp.cumprod(x, axis, wide, out if wide == x.dtype else None), x.dtype, out)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x, axis = node.inputs[0], as_given(node, self.axis)

        def later(products: Tensor) -> Tensor:
            return cumsum(products * dy, axis, self.exclusive, not self.reverse)

        # Dividing an element out fails for a zero, and only the first zero has a slope.
        zero = equal(x, 0)
        first = zero & equal(cumsum(cast(zero, "int32"), axis, False, self.reverse), 1)
        without = cumprod(where_v2(first, 1, x), axis, self.exclusive, self.reverse)
        return leading(node, where_v2(first, later(without), div_no_nan(later(node.outputs[0]), x)))


def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """The sum of each element and those before it along `axis`.

    `exclusive` leaves the element itself out, and `reverse` takes those after it.
    """
    return _scan(Cumsum, x, axis, exclusive, reverse, name)


def cumprod(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """As `cumsum`, with products."""
    return _scan(Cumprod, x, axis, exclusive, reverse, name)


def _scan(
    op: type[Scan], value: Any, axis: Any, exclusive: bool, reverse: bool, name: str | None
) -> Tensor:
    with name_scope(name, op.type, [value, axis]) as scope:
        x = convert_to_tensor(value, name="x")
        at, inputs = int_argument(axis, "axis")
        return emit(op(at, bool(exclusive), bool(reverse)), x, *inputs, name=scope)
