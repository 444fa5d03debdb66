"""Asking the master how it would run a step."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphspan import errors
from graphspan.graph.graph import Graph
from graphspan.protocol import messages
from graphspan.protocol.parts import StoredFeed
from graphspan.protocol.placement import Dims, PlannedLayout
from graphspan.session.options.auto_placement import profile_of
from graphspan.session.steps.blame import blame
from graphspan.session.steps.remote import RemoteSession
from graphspan.session.steps.signature import ResolvedSignature
from graphspan.sharding.mesh import decode_sharding
from graphspan.tracing.cost_model import CostModel
from graphspan.tracing.plan import Collective, NodePlacement, Plan, TensorLayout


def explain(
    remote: RemoteSession,
    resolved: ResolvedSignature,
    values: Iterable[Any],
    stored: Sequence[StoredFeed],
    cost_model: CostModel | None,
) -> Plan:
    """Plan a step without running it. Of the `values` of its feeds, only the shapes matter."""
    graph, shapes, profile = resolved.graph, tuple(map(_shape, values)), profile_of(cost_model)
    try:
        rows, transfers, prediction, layouts, collectives, spreads = remote.ask(
            lambda id: messages.Explain(id, resolved.signature, shapes, profile, stored)
        )
    except errors.OpError as error:
        raise blame(error, graph) from None
    nodes = graph._nodes
    places = {node_id: (device, reason) for node_id, device, reason in rows}
    for spread in spreads:
        places |= dict.fromkeys(spread.nodes, (", ".join(spread.devices), spread.reason))
    placements = []
    for node_id, (device, reason) in places.items():
        node = nodes[node_id]
        placements.append(
            NodePlacement(node.name, node.type, node.device, device, reason, node._origin_text)
        )
    return Plan(
        placements,
        transfers,
        prediction,
        _layouts(layouts, graph),
        [
            Collective(
                own.kind,
                own.name,
                own.wire_bytes,
                nodes[own.cause].name,
                nodes[own.cause]._origin_text,
                own.no_rule,
            )
            for own in collectives
        ],
    )


def _layouts(planned: Iterable[PlannedLayout], graph: Graph) -> list[TensorLayout]:
    found = {}
    decode = functools.cache(decode_sharding)
    for own in planned:
        alike = decode(own.sharding), own.dtype, own.shape, dict(own.ranges), own.partial
        for node_id in own.nodes:
            node = graph._nodes[node_id]
            found[node_id] = TensorLayout(node.name, *alike, own.devices, node._origin_text)
    return [found[node_id] for node_id in sorted(found)]


def _shape(value: Any) -> Dims | None:
    try:
        return None if value is None else tuple(np.shape(value))
    except ValueError:  # Ragged. Running the step says so.
        return None
