"""A step's use of the values that the workers store for Arrays."""

from collections.abc import Iterator, Mapping, Sequence

from graphspan.graph.node import Node, Ref
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.master.passes.sharding.infer import Inference, Results
from graphspan.ops.distributed.sharded import ShardOp
from graphspan.ops.distributed.stored import Keep, ReadStored
from graphspan.protocol.partition import Feed, Fetch
from graphspan.protocol.parts import Place, StoredFeed
from graphspan.sharding.layout import Layout

_KEY = Spec(dtypes.int64, ())


def read_stored_feeds(
    nodes: Sequence[Node], stored: Sequence[StoredFeed], new_ids: Iterator[int]
) -> list[Node]:
    """What is then fed in the place of each is its key."""
    by_index, result = {own.position: own for own in stored}, []
    for node in nodes:
        if isinstance(node.op, Feed) and (own := by_index.get(node.op.index)):
            key = Node(next(new_ids), node.name, node.op, outputs=(_KEY,))
            op = ReadStored(node.outputs[0].dtype, own.shape, own.place.layout(), own.takes)
            result.append(key)
            node = node._replace(
                name=f"array_{own.position}",
                op=op,
                inputs=((key.id, 0),),
                outputs=(op.infer(_KEY),),
                device=own.place.devices[0],
            )
        result.append(node)
    return result


def stored_parts(
    inference: Inference, specs: Mapping[Ref, Spec]
) -> tuple[list[Place], list[tuple[int, int]]]:
    """`StepParts.kept` and `StepParts.gathers`."""
    places, gathers = [], []
    if not any(isinstance(node.op, ReadStored | Keep) for node in inference.nodes):
        return [], []
    for node in inference.nodes:
        on = inference.decisions[node.id].on
        if isinstance(node.op, Keep):
            places.append(Place(*on.mesh._key, on.cuts) if on else Place((), (node.device,)))
        elif not (isinstance(node.op, Fetch | Results | ShardOp) or node.op.reads_only_shape):
            gathers += [(node.user_id, specs[ref].nbytes or 0) for ref in _whole(inference, node)]
    return places, gathers


def _whole(inference: Inference, node: Node) -> list[Ref]:
    """The tensors that a device holds whole for this node, although its inputs are split."""
    decision = inference.decisions[node.id]
    given, made, rule = decision.inputs, decision.outputs, decision.rule
    if rule is not None and rule.combine == "add" and not rule.selects:
        return []  # A product has no other way.
    pairs = zip(node.inputs, given, strict=True)
    refs = [ref for ref, own in pairs if _is_split(inference.layouts[ref]) and not _is_split(own)]
    if rule is not None and rule.selects:
        refs += [(node.id, i) for i, own in enumerate(made) if own and not _is_split(own)]
    return refs


def _is_split(layout: Layout | None) -> bool:
    return layout is not None and len(layout.originals()) > 1
