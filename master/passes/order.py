"""The one order of a step's nodes, from which every partition takes its own."""

import collections
import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence

from graphspan import errors
from graphspan.graph.node import Node, RegionId
from graphspan.ops.control.control_flow import OWNERS, RESULTS
from graphspan.ops.distributed.exchange import AllGather
from graphspan.protocol.messages import node_error

# The ordered nodes of each region, and under None those of the top level.
Blocks = dict[RegionId | None, list[Node]]

# A smaller transfer gains too little from an early start to be worth splitting a fused loop.
_EARLY_BYTES = 64 << 10


def order(nodes: Sequence[Node], turns: Mapping[str, int] | None = None) -> Blocks:
    """Sort placed nodes topologically. A branch or loop counts as one node of the level around it.

    A partition runs in a straight line, and a Recv holds up everything behind it. So nodes come in
    the order in which their last remote input is sent: first all that need none. Ties keep the
    order in which the user made them. With `turns`, by name, they come in those instead, and a
    node that has none comes as soon as it can. So does one that only prepares a large transfer,
    which then overlaps the work that follows. A large all-gather or widening cast waits for its
    first user, or a device would hold all their results at once.
    """
    if not turns and _needs_no_sorting(nodes):
        return collections.defaultdict(list, {None: list(nodes)})
    given = _turns(nodes, turns) if turns else None
    successors, blockers = edges(nodes)
    ready: dict[RegionId | None, list[tuple[int, int]]] = {}
    for index, node in enumerate(nodes):
        heap = ready.setdefault(node.region, [])
        if not blockers[index]:
            heap.append((given[index] if given else -1, index))
    # A branch or loop may span devices, so count it as remote to everything.
    places = [node.id if isinstance(node.op, OWNERS) else node.device for node in nodes]
    arrival = [-1] * len(nodes)
    early = _preparing_transfers(nodes, successors)
    blocks: Blocks = collections.defaultdict(list)
    for region, heap in ready.items():
        block: list[int] = []
        heapq.heapify(heap)
        while heap:
            after, index = heapq.heappop(heap)
            for user in successors[index]:
                remote = places[index] not in (places[user], "")
                arrival[user] = max(arrival[user], len(block) if remote else after)
                blockers[user] -= 1
                if not blockers[user]:
                    # A negative index means the same node, and wins a tie.
                    rank = user - len(nodes) if user in early else user
                    heapq.heappush(heap, ((given or arrival)[user], rank))
            block.append(index % len(nodes))
        block = block if given else _growing_late(block, nodes, successors)
        blocks[region] = [nodes[index] for index in block]
    if any(blockers):
        raise _cycle([node for node, count in zip(nodes, blockers, strict=True) if count])
    return blocks


def _preparing_transfers(nodes: Sequence[Node], successors: Sequence[Sequence[int]]) -> set[int]:
    found: set[int] = set()
    for index in reversed([i for i, node in enumerate(nodes) if node.op.prepares_transfer]):
        node = nodes[index]
        if _is_large(node) and any(
            i in found or nodes[i].device != node.device for i in successors[index]
        ):
            found.add(index)
    return found


def _growing_late(
    block: Sequence[int], nodes: Sequence[Node], successors: Sequence[Sequence[int]]
) -> list[int]:
    """The block with each node that `_grows` moved to just before its first user."""
    by_id = {nodes[index].id: nodes[index] for index in block}
    moved: list[int] = []
    waiting: set[int] = set()
    needs: dict[int, list[int]] = collections.defaultdict(list)
    for index in block:
        due = [own for own in needs.pop(index, ()) if own in waiting]
        waiting.difference_update(due)
        moved += dict.fromkeys(due)
        if _grows(nodes[index], by_id, (nodes[user] for user in successors[index])):
            for user in successors[index]:
                needs[user].append(index)
                waiting.add(index)
        if index not in waiting:
            moved.append(index)
    return moved


def _grows(node: Node, by_id: Mapping[int, Node], users: Iterable[Node]) -> bool:
    """Whether it quickly makes a large tensor, which takes more of its device than its inputs."""
    if not node.op.is_cast:
        return node.op.collective_kind == AllGather.collective_kind and _is_large(node)
    source, output = node.inputs[0]
    widens = (
        source in by_id and by_id[source].outputs[output].dtype.size < node.outputs[0].dtype.size
    )
    return widens and _is_large(node) and all(user.device == node.device for user in users)


def _is_large(node: Node) -> bool:
    sizes = [spec.nbytes for spec in node.outputs]
    return None in sizes or sum(filter(None, sizes)) >= _EARLY_BYTES


def _needs_no_sorting(nodes: Sequence[Node]) -> bool:
    """Earlier stages keep each node after its sources, so only transfers and regions move one."""
    if len({node.device for node in nodes} - {""}) > 1:
        return False
    return not any(node.region is not None or isinstance(node.op, OWNERS) for node in nodes)


def _turns(nodes: Sequence[Node], turns: Mapping[str, int]) -> list[int]:
    """A branch or loop takes the turn of its first node."""
    first: dict[int, int] = {}
    result = []
    for node in reversed(nodes):
        turn = first.get(node.id, turns.get(node.name, -1))
        if node.region is not None and turn >= 0:
            first[node.region[0]] = min(turn, first.get(node.region[0], turn))
        result.append(turn)
    return result[::-1]


def edges(nodes: Sequence[Node]) -> tuple[list[list[int]], list[int]]:
    """Each node's successors and number of predecessors, by index, within its own region."""
    index_of = {node.id: index for index, node in enumerate(nodes)}
    owners = [-1 if node.region is None else index_of[node.region[0]] for node in nodes]
    depths: list[int] = []
    for owner in owners:
        depths.append(0 if owner < 0 else depths[owner] + 1)
    successors: list[list[int]] = [[] for _ in nodes]
    blockers = [0] * len(nodes)
    for index, node in enumerate(nodes):
        sources = [source for source, _ in node.inputs]
        sources += node.controls
        if isinstance(node.op, RESULTS):
            sources.append(node.op.owner)
        for source in sources:
            before, after = index_of[source], index
            while nodes[before].region != nodes[after].region:
                if depths[before] >= depths[after]:
                    before = owners[before]
                else:
                    after = owners[after]
            if before != after:
                successors[before].append(after)
                blockers[after] += 1
    return successors, blockers


def as_run(blocks: Blocks) -> list[Node]:
    """All nodes in one list. Those without a device come first: a use may precede their turn."""
    return sorted(_flattened(blocks), key=lambda node: bool(node.device or node.inputs))


def _flattened(blocks: Blocks, region: RegionId | None = None) -> Iterator[Node]:
    """The nodes in the order in which they run, with each branch or loop before its regions."""
    for node in blocks.get(region, ()):
        yield node
        if isinstance(node.op, OWNERS):
            yield from _flattened(blocks, (node.id, 0))
            yield from _flattened(blocks, (node.id, 1))


def _cycle(stuck: list[Node]) -> errors.OpError:
    node = next((node for node in stuck if isinstance(node.op, OWNERS)), stuck[0])
    return node_error(
        errors.InvalidArgumentError,
        node.id,
        f"{node.label} needs a value that can only be computed after it.",
    )
