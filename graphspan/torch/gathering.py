"""Weights that are split along the same mesh axes as the batch, as in FSDP."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from graphspan.autodiff import recomputed
from graphspan.graph.tensor import Tensor
from graphspan.graph.walks import upstream
from graphspan.ops.array.shapes import Transpose
from graphspan.ops.base.core import emit
from graphspan.ops.distributed.sharded import ShardOp, shard
from graphspan.ops.state.variable_ops import sharding_of
from graphspan.sharding.mesh import Sharding, decode_sharding
from graphspan.torch.converting import name_of

_PRODUCTS = {"linear", "addmm", "mm", "matmul", "convolution"}


class Gathering:
    """Planning looks at one product at a time, and could move the activations to the weights. They
    would then stay split by their features, which costs a collective in each norm after that.
    """

    def __init__(self, program: ExportedProgram, inputs: Iterable[Tensor]) -> None:
        nodes = upstream([x.op for x in inputs], lambda node: [x.op for x in node.inputs])
        given = [decode_sharding(own._op.sharding) for own in nodes if isinstance(own._op, ShardOp)]
        self._batch_axes = {(own.mesh, axis) for own in given for axis in own.axes[:1] if axis}
        self._room = _largest_product(program)

    def regions(self, graph: Graph, given: Mapping[Node, Any]) -> dict[Node, Any]:
        """A `recomputed` region for each product with such a weight, `given` the placeholders.

        The gradient then gathers the weight again. It also repeats the elementwise ops that only
        the product uses, such as an activation function, so none of their results is kept either.
        """
        found: dict[Node, Any] = {}
        for node in reversed(graph.nodes):
            if _is_product(node):
                weights = (given.get(_before_recasts(own)) for own in node.all_input_nodes)
                if any(self._layout(own) is not None for own in weights):
                    found[node] = recomputed()
            elif _is_worth_repeating(node):
                first, *others = [found.get(user) for user in node.users] or [None]
                if first is not None and all(own is first for own in others):
                    found[node] = first
        return found

    def arguments(self, node: Node, args: Sequence[Any]) -> list[Any]:
        """With each weight gathered, unless it is larger than the activations of every product.

        A small product is no exception, since the large ones around it would take on its split.
        """
        if not _is_product(node):
            return list(args)
        layouts = [self._layout(x) for x in args]
        others = [own for own, layout in zip(node.args, layouts, strict=True) if layout is None]
        room = max(self._room, sum(map(_size, [node, *others])))
        return [
            x if layout is None or x.spec.size > room else _gathered(x, layout)
            for x, layout in zip(args, layouts, strict=True)
        ]

    def _layout(self, x: Any) -> Sharding | None:
        """How a weight lies without the batch's axes, if that makes a difference."""
        while isinstance(x, Tensor) and _is_recast(x):
            x = x.op.inputs[0]
        if not (isinstance(x, Tensor) and x.op._op.is_variable and (own := sharding_of(x))):
            return None
        axes = tuple(None if (own.mesh, axis) in self._batch_axes else axis for axis in own.axes)
        return None if axes == own.axes else own.mesh.split(*axes)


def _is_recast(x: Tensor) -> bool:
    """Whether it has its input's elements, as a weight has under autocast or in `x @ w.T`."""
    return x.op._op.is_cast or isinstance(x.op._op, Transpose)


def _gathered(x: Tensor, layout: Sharding) -> Tensor:
    if not _is_recast(x):
        return shard(x, layout)
    return emit(x.op._op, _gathered(x.op.inputs[0], layout), *x.op.inputs[1:])


def _before_recasts(node: Node) -> Node:
    while _kind(node) in ("_to_copy", "permute"):
        node = node.all_input_nodes[0]
    return node


def _kind(node: Node) -> str:
    return name_of(node.target).partition(".")[0] if node.op == "call_function" else ""


def _is_product(node: Node) -> bool:
    return _kind(node) in _PRODUCTS


def _is_worth_repeating(node: Node) -> bool:
    """For a sum, two tensors would be kept in place of one."""
    if _kind(node) in ("add", "sub"):
        return len(node.all_input_nodes) == 1
    return _kind(node) == "view" or torch.Tag.pointwise in getattr(node.target, "tags", ())


def _largest_product(program: ExportedProgram) -> int:
    """The most elements that any product takes and gives, among those that the inputs decide."""
    activations, sizes = set(program.graph_signature.user_inputs), [0]
    for node in program.graph.nodes:
        if operands := [own for own in node.all_input_nodes if own.name in activations]:
            activations.add(node.name)
            if _is_product(node):
                sizes.append(sum(map(_size, [node, *operands])))
    return max(sizes)


def _size(node: Any) -> int:
    """The elements that a tensor had while the module was traced."""
    value = node.meta.get("val") if isinstance(node, Node) else None
    if not isinstance(value, torch.Tensor):
        return 0
    size: Any = value.numel()
    return (size.node.hint or 0) if isinstance(size, torch.SymInt) else size
