"""The ops that say how a tensor lies on a mesh. None of them reaches a worker."""

from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.op import Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.core import NoOp, PassThrough, convert_to_tensor, emit
from graphspan.ops.state.variable_ops import ShardedVariable
from graphspan.sharding.layout import layout_of
from graphspan.sharding.mesh import Encoded, Sharding, as_sharding, decode_sharding


@register_op("gs.Shard")
class ShardOp(PassThrough):
    """Its input, laid out as `sharding` says."""

    sharding: Encoded

    def infer(self, x: Spec) -> Spec:
        decode_sharding(self.sharding)
        return x

    def gradient(self, node: Operation, dy: Tensor) -> list[Tensor | None]:
        """That of a gathered variable is summed straight into the variable's parts."""
        source = node.inputs[0].op
        while source._op.is_identity and not isinstance(source._op, ShardOp):
            source = source.inputs[0].op
        op = ShardOp(source._op.sharding) if isinstance(source._op, ShardedVariable) else self
        return [dy if isinstance(dy, IndexedSlices) else emit(op, dy)]


def shard(tensor: Any, sharding: Sharding, name: str | None = None) -> Tensor:
    """The same value, laid out on a mesh as `sharding` says, such as `mesh.split("rows")`.

    The ops before and after it then run on the mesh too, each device on its own part.
    """
    with name_scope(name, "Shard", [tensor]) as scope:
        x = convert_to_tensor(tensor, name="tensor")
        as_sharding(sharding)._check_fits(x.spec.shape, x.name)
        return emit(ShardOp(sharding._encoded()), x, name=scope)


@register_op("gs.PartOf")
class PartOf(Op):
    """What one device of the mesh has of the input, whose shape is known, under `sharding`."""

    sharding: Encoded
    device: int

    def infer(self, x: Spec) -> Spec:
        if x.shape is None or None in x.shape:
            raise ValueError(f"the shape must be known; got {x}")
        return layout_of(decode_sharding(self.sharding), x.shape).part_spec(x, self.device)


@register_op("gs.FromParts")
class FromParts(Op):
    """The tensor of `shape` whose parts under `sharding` are the inputs, one for each device."""

    sharding: Encoded
    shape: tuple[int, ...]

    def infer(self, *parts: Spec) -> Spec:
        layout = layout_of(decode_sharding(self.sharding), self.shape)
        whole = Spec(parts[0].dtype, self.shape)
        if list(parts) != [layout.part_spec(whole, i) for i in range(layout.mesh.size)]:
            raise ValueError(f"{list(map(str, parts))} are not the parts of {whole}")
        return whole


@register_op("gs.Anchor")
class Anchor(NoOp):
    """Automatic placement puts what is colocated with it on `device`, if the session has that.

    Unlike a request for the device, it does not keep other sessions from placing the graph.
    """

    device: str
