"""A step's use of the values that the workers store for Arrays."""

from collections.abc import Iterator, Mapping, Sequence

from graphspan.graph.node import Node, Ref
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.master.passes.sharding.infer import Inference, Results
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
        elif on is None and not (isinstance(node.op, Fetch | Results) or node.op.reads_only_shape):
            split = [r for r in node.inputs if (own := inference.layouts[r]) and _is_spread(own)]
            gathers += [(node.user_id, specs[ref].nbytes or 0) for ref in split]
    return places, gathers


def _is_spread(layout: Layout) -> bool:
    return len(layout.originals()) > 1
