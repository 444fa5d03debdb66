"""Moving sharded variables to another mesh, from task to task."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from graphspan import errors
from graphspan.graph.graph import Graph
from graphspan.graph.tensor import Tensor, TensorLike
from graphspan.ops.state import variable_ops
from graphspan.ops.state.variable_ops import ShardedVariable, is_private, variable_tensor
from graphspan.protocol import admin, messages
from graphspan.session.options.config import RunMetadata, RunOptions
from graphspan.sharding.mesh import Mesh, decode_sharding

if TYPE_CHECKING:
    from graphspan.session.session import Session


def reshard(
    owner: "Session",
    variables: Iterable[Any] | None,
    mesh: Mesh,
    connect: Callable[[Graph], "Session"],
) -> list[str]:
    """`Session.reshard`. The work has a graph and a session of its own, which `connect` opens."""
    if not isinstance(mesh, Mesh):
        raise TypeError(f"expected a Mesh; got {mesh!r}")
    if variables is None:
        nodes = [node for node in owner.graph.get_operations() if _can_move(node._op)]
    else:
        listed = [variables] if isinstance(variables, str | TensorLike) else variables
        nodes = [variable_tensor(variable).op for variable in listed]
    with Graph().as_default() as scratch:
        pairs = {node.name: _old_and_new(scratch, node.name, node._op, mesh) for node in nodes}
        checks = [
            {name: variable_ops.is_variable_initialized(pair[side]) for name, pair in pairs.items()}
            for side in (0, 1)
        ]
        copies = {name: variable_ops.assign(new, old).op for name, (old, new) in pairs.items()}
    named = variables is not None
    containers = {node.name: cast(ShardedVariable, node._op).container for node in nodes}
    with connect(scratch) as session:
        (on_old, old_parts), (on_new, new_parts) = (_survey(session, own) for own in checks)
        before = _held(session, containers)
        if astray := {own.name for own in before} - on_old - on_new:
            raise errors.FailedPreconditionError(
                message=f"the variable {min(astray)!r} is not whole on the mesh that this graph "
                "gives it: it has moved before, or has lost a part. Nothing was moved.",
                remedy="call reshard on a session whose graph is built on its present mesh, or "
                "name the variables that are to move.",
            )
        # One that was named must have a value.
        names = [name for name in pairs if name in on_old or (named and name not in on_new)]
        try:
            session.run([copies[name] for name in names])
        except BaseException:
            with contextlib.suppress(errors.OpError):
                assigned = set(_held(session, containers)) - set(before)
                _free(session, [own for own in assigned if own.part in new_parts - old_parts])
            raise
        stale = old_parts - new_parts
        _free(session, [own for own in before if own.name in on_old and own.part in stale])
        moved = [own for own in _held(session, containers) if own.part in new_parts]
    keys = [(own.container, str(own.part)) for own in moved if own.name in names]
    owner._remote.ask(lambda id: admin.Adopt(id, keys))
    return names


def _can_move(op: Any) -> bool:
    return isinstance(op, ShardedVariable) and not is_private(op)


def _old_and_new(graph: Graph, name: str, op: Any, mesh: Mesh) -> tuple[Tensor, Tensor]:
    if not _can_move(op):
        raise ValueError(f"{name!r} is not a sharded variable that sessions share")
    moved = mesh.split(*decode_sharding(op.sharding).axes)._encoded()
    twin = ShardedVariable(op.dtype, op.shape, op.container, moved, name)
    [old], [new] = (
        graph._add(own, [], scope, beside=[]).outputs
        for own, scope in ((op, f"{name}/"), (twin, f"{name}/resharded/"))
    )
    return old, new


def _survey(session: "Session", checks: Mapping[str, Tensor]) -> tuple[set[str], set[str]]:
    """The variables that have a value, and what tasks call the parts of each one checked."""
    metadata = RunMetadata()
    found = session.run(checks, None, RunOptions(output_partition_graphs=True), metadata)
    nodes = (node for graph in metadata.partition_graphs for node in graph.node)
    parts = {node.name for node in nodes if node.op == "_VariablePart"}
    return {name for name in checks if found[name]}, parts


def _held(session: "Session", containers: Mapping[str, str]) -> list[messages.HeldVariable]:
    """The parts under these names, on any mesh."""
    held = session._remote.ask(lambda id: messages.Variables(id, list(containers)))
    return [own for own in held if own.part and own.container == containers.get(own.name)]


def _free(session: "Session", parts: Sequence[messages.HeldVariable]) -> None:
    for container in {own.container for own in parts}:
        names = [str(own.part) for own in parts if own.container == container]
        session._remote.ask(lambda id: messages.Variables(id, names, True, container=container))  # noqa: B023
