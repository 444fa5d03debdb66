"""Gathering partitions by task, and working out which messages a step needs."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from graphspan.graph.node import Node
from graphspan.protocol.partition import Feed, Fetch, Partition, Recv, Send, TaskPlan, work_of
from graphspan.protocol.parts import StepParts
from graphspan.protocol.settings import task_of


class Route(NamedTuple):
    """One task's part in a plan."""

    plan: TaskPlan
    # The step's feeds that it gets and the fetches that it returns, in the order of its messages.
    feeds: tuple[int, ...]
    fetches: tuple[int, ...]
    # The other tasks that it sends to.
    peers: tuple[str, ...]
    # What Python prints has to reach the master before the step ends, and its report ensures that.
    prints: bool = False
    # How many of the plan's steps fit in memory at once, if that has a limit.
    max_steps: int | None = None
    # For a sharded plan: the arrays that `feeds` and `fetches` count.
    parts: StepParts | None = None


def route(
    partitions: Sequence[Partition], max_steps: int | None = None, parts: StepParts | None = None
) -> dict[str, Route]:
    """Return the route of each task that has a partition."""
    by_task = collections.defaultdict(list)
    for partition in partitions:
        by_task[task_of(partition.device)].append(partition)
    return {
        task: _route(task, own)._replace(max_steps=max_steps, parts=parts)
        for task, own in by_task.items()
    }


def _route(task: str, partitions: list[Partition]) -> Route:
    feeds: dict[int, int] = {}
    fetches: dict[int, int] = {}
    destinations: dict[str, None] = {}

    def renumber(node: Node) -> Node:
        if type(node.op) is Feed:
            return node._replace(op=Feed(feeds.setdefault(node.op.index, len(feeds))))
        if type(node.op) is Fetch:
            return node._replace(op=Fetch(fetches.setdefault(node.op.index, len(fetches))))
        if type(node.op) is Send:
            destinations[node.op.to] = None
        return node

    own = tuple(Partition(device, tuple(map(renumber, nodes))) for device, nodes in partitions)
    work = [node.op for node in work_of(own[0].nodes)]
    simple = len(own) == 1 and bool(work)
    prints = any(node.op.may_wait for _, nodes in own for node in nodes)
    plan = TaskPlan(
        own,
        starts_on_tensor=simple and not feeds and isinstance(work[0], Recv),
        ends_silently=simple and not (fetches or prints) and isinstance(work[-1], Send),
    )
    peers = dict.fromkeys(peer for peer in map(task_of, destinations) if peer != task)
    return Route(plan, tuple(feeds), tuple(fetches), tuple(peers), prints)
