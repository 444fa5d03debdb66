"""Weights that are split along the same mesh axes as the batch, as in FSDP."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Node

from graphspan.graph.tensor import Tensor
from graphspan.graph.walks import upstream
from graphspan.ops.distributed.sharded import ShardOp, shard
from graphspan.ops.state.variable_ops import sharding_of
from graphspan.sharding.mesh import Sharding, decode_sharding
from graphspan.torch.converting import name_of

_PRODUCTS = {"linear", "addmm", "mm", "matmul", "convolution"}


class Gathering:
    """Planning looks at one product at a time, and could move the activations to the weights. They
    would then stay split by their features, which costs a collective in each norm after that.
    """

    def __init__(self, inputs: Iterable[Tensor] = ()) -> None:
        nodes = upstream([x.op for x in inputs], lambda node: [x.op for x in node.inputs])
        given = [decode_sharding(own._op.sharding) for own in nodes if isinstance(own._op, ShardOp)]
        self._batch_axes = {(own.mesh, axis) for own in given for axis in own.axes[:1] if axis}

    def applies(self, node: Node, args: Sequence[Any]) -> bool:
        """Whether the node is a product with such a weight."""
        is_product = name_of(node.target).partition(".")[0] in _PRODUCTS
        return is_product and any(self._gathered(x) is not None for x in args)

    def arguments(self, node: Node, args: Sequence[Any]) -> list[Any]:
        """With each weight gathered, unless it is larger than the product's activations."""
        layouts = [self._gathered(x) for x in args]
        others = [own for own, layout in zip(node.args, layouts, strict=True) if layout is None]
        room = sum(map(_size, [node, *others]))
        return [
            x if layout is None or x.spec.size > room else shard(x, layout)
            for x, layout in zip(args, layouts, strict=True)
        ]

    def _gathered(self, x: Any) -> Sharding | None:
        """How a weight lies without the batch's axes, if that makes a difference."""
        if not (isinstance(x, Tensor) and x.op._op.is_variable and (own := sharding_of(x))):
            return None
        axes = tuple(None if (own.mesh, axis) in self._batch_axes else axis for axis in own.axes)
        return None if axes == own.axes else own.mesh.split(*axes)


def _size(node: Any) -> int:
    """The elements that a tensor had while the module was traced."""
    value = node.meta.get("val") if isinstance(node, Node) else None
    if not isinstance(value, torch.Tensor):
        return 0
    size: Any = value.numel()
    return (size.node.hint or 0) if isinstance(size, torch.SymInt) else size
