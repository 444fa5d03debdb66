"""Checking that tensors have one shape, for functions that would broadcast or flatten them."""

from graphspan.graph.defaults import colocate_with
from graphspan.graph.op import Array, ArrayModule, Op, inputs_from, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.shapes import shape
from graphspan.ops.base.arguments import Gradients, leading, static_ints
from graphspan.ops.base.core import emit
from graphspan.ops.base.rules import merged_shape
from graphspan.sharding.rules import Part, Rule, Shard, Specs, numbered


@register_op("gs.SameShape")
class SameShape(Op):
    """Gives its first input back. The others are shapes, which must all be that input's."""

    what: str

    constant_time = True
    host_inputs = inputs_from(1)

    def infer(self, x: Spec, *shapes: Spec) -> Spec:
        common = x.shape
        for other in shapes:
            common = merged_shape(self.what, common, static_ints(None, other, "a shape"))
        return Spec(x.dtype, common)

    def kernel(self, xp: ArrayModule, x: Array, *shapes: Array) -> Array:
        for other in shapes:
            if x.shape != (dims := tuple(other.tolist())):
                merged_shape(self.what, x.shape, dims)
        return x

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node, dy)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def local(shard: Shard) -> Part:
            x, *shapes = shard.inputs
            if inputs[0].size is not None:
                return x  # The shape rule has compared them.
            return shard.emit(self, x, *map(shard.part_shape, shapes))

        labels = numbered(inputs[0])
        # A part of a known length would be cut out of any shape that is long enough.
        is_clear = inputs[0].size is None or all(shape.has_value for shape in inputs[1:])
        return Rule([labels], [labels], local=local) if is_clear else None


def same_shape(what: str, x: Tensor, *others: Tensor) -> Tensor:
    """`x`, which must have the shape of `others`. A step checks what static shapes leave open."""
    common = x.spec.shape
    for other in others:
        common = merged_shape(what, common, other.spec.shape)
    if all(tensor.spec.size is not None for tensor in (x, *others)):
        return x
    shapes = []
    for other in others:
        with colocate_with(other, ignore_existing=True):
            shapes.append(shape(other))
    return emit(SameShape(what), x, *shapes, name="same_shape")
