"""Listing and freeing the variables that a task holds."""

import heapq
from collections.abc import Collection

from graphspan.graph.types import dtypes
from graphspan.protocol.messages import HeldVariable
from graphspan.protocol.placement import MAX_LOCATIONS, VariableLocation
from graphspan.worker.memory.variables import VariableStore


def list_variables(
    store: VariableStore, names: Collection[str] | None, free: bool
) -> list[HeldVariable]:
    """The initialised variables, or those named.

    With `free` they become uninitialised, which waits for updates, and so is not for the loop.
    """
    rows = []
    for cell in list(store.initialized):
        (container, name), value = cell.key, cell.value
        if value is not None and (names is None or name in names):
            nbytes = sum(map(len, value.flat)) if value.dtype.hasobject else value.nbytes
            dtype = dtypes.as_dtype(value.dtype).name
            rows.append(HeldVariable(name, store.task, container, dtype, value.shape, nbytes))
            del value
            if free:
                store.clear([container], name)
    if free:
        store.pool.trim()
    return rows


def list_locations(store: VariableStore) -> list[VariableLocation]:
    """What a new master has to know of the initialised variables. It waits for no update."""
    locations = []
    for cell in list(store.initialized):
        node, planned_ns = cell.origin
        spec = node.outputs[0]
        locations.append(
            VariableLocation(*cell.key, spec.dtype.name, spec.shape, node.device, planned_ns)
        )
    return heapq.nlargest(MAX_LOCATIONS, locations, key=lambda location: location.planned_ns)
