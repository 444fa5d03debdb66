"""What a session works out once for each set of fetches and feeds."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphspan.graph.graph import Graph
from graphspan.graph.indexed_slices import IndexedSlices, IndexedSlicesValue
from graphspan.graph.region import scopes_of
from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops.control.control_flow import If
from graphspan.protocol.codec import encode_nodes
from graphspan.protocol.messages import PlanId
from graphspan.protocol.parts import StepParts, StoredFeed
from graphspan.protocol.placement import FeedShapes, Profile
from graphspan.protocol.settings import PlanKey, Signature
from graphspan.session.options.auto_placement import profile_of
from graphspan.session.steps.blame import created_at
from graphspan.session.steps.observer import History
from graphspan.session.steps.probe import TracedPlan
from graphspan.tracing.cost_model import CostModel
from graphspan.wire.framing.frames import Arrays

_MAX_SHAPES = 256


class Variant:
    """One of the plans for a signature."""

    def __init__(self, key: PlanKey, program: Arrays = ()) -> None:
        self.key = key
        # The encoded nodes, if the key names a program.
        self.program = program
        # The master's id for the plan, until the master says that it is stale.
        self.plan_id: PlanId | None = None
        self.tracing: TracedPlan | None = None
        # If it is sharded, it has no `plan_id`, but a plan for each set of its feeds' shapes.
        self.sharded: dict[FeedShapes, tuple[PlanId, StepParts]] = {}

    def keep(self, shapes: FeedShapes, plan_id: PlanId, parts: StepParts | None) -> None:
        """Take in the master's plan for feeds of these shapes."""
        if parts is None:
            self.plan_id = plan_id
            return
        if len(self.sharded) >= _MAX_SHAPES:
            self.sharded.clear()  # The master still has the plans that were used last.
        self.sharded[shapes] = plan_id, parts


class ResolvedSignature:
    """Resolves names, drops duplicates, and maps the master's results back to the fetches."""

    history: History

    def __init__(self, graph: Graph, fetches: Iterable[Any], feed_keys: Iterable[Any]) -> None:
        """Raises TypeError or ValueError for what cannot be fetched or fed."""
        self.graph = graph
        self.feeds = [_feed(graph, key) for key in feed_keys]
        fed = {tensor: index for index, tensor in enumerate(self.feeds)}
        if len(fed) < len(self.feeds):
            twice = next(t for index, t in enumerate(self.feeds) if fed[t] != index)
            raise ValueError(f"{twice.name!r} is fed twice")
        elements: list[Tensor | Operation] = []
        # Where the parts of each IndexedSlices start and stop among the elements, last first.
        self._sparse: list[slice] = []
        for fetch in fetches:
            parts = fetch._components() if isinstance(fetch, IndexedSlices) else [fetch]
            if len(parts) > 1:
                self._sparse.insert(0, slice(len(elements), len(elements) + len(parts)))
            elements += [_fetch(graph, part) for part in parts]
        unique = dict.fromkeys(elements)
        computed = [e for e in unique if isinstance(e, Tensor) and e not in fed]
        # A fetch that is fed never leaves the client.
        self._echoed = [fed[e] for e in unique if isinstance(e, Tensor) and e in fed]
        returned = [*computed, *(self.feeds[index] for index in self._echoed)]
        slots: dict[Any, int] = {tensor: index for index, tensor in enumerate(returned)}
        self._slots = [slots.get(element) for element in elements]
        self.signature = Signature(
            tuple(tensor._ref for tensor in self.feeds),
            tuple(tensor._ref for tensor in computed),
            tuple(e._id for e in unique if isinstance(e, Operation)),
        )
        self.measured = False
        self._plan_as(PlanKey(self.signature, False, Profile()), ())

    def _plan_as(self, key: PlanKey, program: Arrays) -> None:
        self.plain = Variant(key, program)
        self.traced = Variant(key._replace(traced=True), program)
        self._reading: dict[Sequence[StoredFeed], ResolvedSignature] = {}

    def make_program(self, number: int) -> None:
        """Have the graph, which is complete and not the session's, travel with each plan."""
        nodes = encode_nodes(operation._as_node() for operation in self.graph._nodes)
        self._plan_as(self.plain.key._replace(program=number), [nodes])

    def reading(self, stored: tuple[StoredFeed, ...]) -> "ResolvedSignature":
        """The same, for steps in which these feeds are the keys of stored values."""
        if (twin := self._reading.get(stored)) is None:
            twin = copy.copy(self)
            twin._plan_as(self.plain.key._replace(stored=stored), self.plain.program)
            if len(self._reading) >= _MAX_SHAPES:
                self._reading.clear()
            self._reading[stored] = twin
        return twin

    def use_costs(self, model: CostModel) -> None:
        """Have later steps planned with these costs. It is done once, as planning takes time."""
        self.measured = True
        self._plan_as(self.plain.key._replace(costs=profile_of(model)), self.plain.program)

    def results(self, arrays: list[Any], feeds: Sequence[Any]) -> list[Any]:
        """A value for each fetch: an array, a scalar for rank 0, or None for an operation."""
        for index in self._echoed:
            arrays.append(np.array(feeds[index], order="C"))
        values = []
        for slot in self._slots:
            array = None if slot is None else arrays[slot]
            values.append(array if array is None or array.ndim else array[()])
        for parts in self._sparse:
            values[parts] = [IndexedSlicesValue(*[*values[parts], None][:3])]
        return values


def _fetch(graph: Graph, fetch: Any) -> Tensor | Operation:
    try:
        element = graph.as_graph_element(fetch)
    except TypeError as error:
        raise TypeError(f"cannot fetch {fetch!r}: {error}") from None
    except (KeyError, ValueError) as error:
        raise ValueError(f"cannot fetch {fetch!r}: {error.args[0]}") from None
    node = element.op if isinstance(element, Tensor) else element
    if node._region is not None:
        raise ValueError(
            f"cannot fetch {element.name!r}, which is inside a cond, loop or dataset function; "
            f"return it from there, and fetch the result\n{created_at(node)}"
        )
    return element


def _feed(graph: Graph, key: Any) -> Tensor:
    try:
        tensor = graph.as_graph_element(key, allow_operation=False)
    except (KeyError, TypeError, ValueError) as error:
        raise TypeError(f"cannot feed {key!r}: {error.args[0]}") from None
    assert isinstance(tensor, Tensor)
    if any(not isinstance(region.owner._op, If) for region in scopes_of(tensor.op._region)):
        raise ValueError(
            f"cannot feed {tensor.name!r}, which is inside a while_loop or a dataset function; "
            f"make it outside\n{created_at(tensor.op)}"
        )
    return tensor
