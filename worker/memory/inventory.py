"""Listing and freeing the variables that a task holds."""

import heapq
from collections.abc import Collection, Iterable

from graphspan.graph.node import Node
from graphspan.graph.types import dtypes
from graphspan.ops.state.variable_ops import VariablePart
from graphspan.protocol.locations import MAX_LOCATIONS, VariableLocation
from graphspan.protocol.messages import HeldVariable
from graphspan.worker.memory.variables import Cell, VariableStore


def list_variables(
    store: VariableStore, names: Collection[str] | None, free: bool, container: str | None = None
) -> list[HeldVariable]:
    """The initialised variables, or those named.

    With `free` they become uninitialised, which waits for updates, and so is not for the loop.
    """
    rows = []
    for cell in list(store.initialized):
        (own, key), name, value = cell.key, whole_name(cell), cell.value
        is_named = names is None or name in names or key in names
        if value is not None and is_named and container in (None, own):
            form = dtypes.as_dtype(value.dtype).name, value.shape, bytes_of(cell)
            part = None if key == name else key
            rows.append(HeldVariable(name, store.task, own, *form, part, cell.origin[1]))
            del value
            if free:
                store.free(cell)
    if free:
        store.pool.trim()
    return rows


def whole_name(cell: Cell) -> str:
    """The name that the user knows it by."""
    op = cell.origin[0].op
    return op.whole if isinstance(op, VariablePart) else cell.key[1]


def bytes_of(cell: Cell) -> int:
    """Those of its value, and of the state that ops keep beside that."""
    if (value := cell.value) is None:
        return 0
    nbytes: int = sum(map(len, value.flat)) if value.dtype.hasobject else value.nbytes
    return nbytes + sum(getattr(own, "nbytes", 0) for own in list(cell.attached.values()))


def list_locations(store: VariableStore) -> list[VariableLocation]:
    """What a new master has to know of the initialised variables. It waits for no update."""
    locations = [_location(cell.key, *cell.origin) for cell in list(store.initialized)]
    return heapq.nlargest(MAX_LOCATIONS, locations, key=lambda location: location.planned_ns)


def free_replaced(store: VariableStore, newer: Iterable[VariableLocation]) -> None:
    """Free the variables that have moved to other tasks. It waits for updates."""
    moved = {own.identity: own.planned_ns for own in newer if store.task in own.replaces}
    if moved:
        for cell in list(store.initialized):
            held = _location(cell.key, *cell.origin)
            if held.planned_ns < moved.get(held.identity, 0):
                store.free(cell)
        store.pool.trim()


def _location(key: tuple[str, str], node: Node, planned_ns: int) -> VariableLocation:
    spec = node.outputs[0]
    return VariableLocation(*key, spec.dtype.name, spec.shape, node.device, planned_ns)
