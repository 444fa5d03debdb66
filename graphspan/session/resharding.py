"""Moving sharded variables to another mesh, from task to task."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from graphspan.graph.graph import Graph
from graphspan.graph.tensor import Tensor
from graphspan.ops.state import variable_ops
from graphspan.ops.state.variable_ops import ShardedVariable, is_private, variable_tensor
from graphspan.protocol import messages
from graphspan.sharding.mesh import Mesh, decode_sharding

if TYPE_CHECKING:
    from graphspan.session.session import Session


def reshard(
    graph: Graph, variables: Iterable[Any] | None, mesh: Mesh, connect: Callable[[Graph], "Session"]
) -> list[str]:
    """`Session.reshard`. The work has a graph and a session of its own, which `connect` opens."""
    if not isinstance(mesh, Mesh):
        raise TypeError(f"expected a Mesh; got {mesh!r}")
    if variables is None:
        nodes = [node for node in graph.get_operations() if _can_move(node._op)]
    else:
        nodes = [variable_tensor(variable).op for variable in variables]
    with Graph().as_default() as scratch:
        pairs = {node.name: _old_and_new(scratch, node.name, node._op, mesh) for node in nodes}
        has_value = {
            name: variable_ops.is_variable_initialized(own[0]) for name, own in pairs.items()
        }
        copies = {name: variable_ops.assign(new, old).op for name, (old, new) in pairs.items()}
    with connect(scratch) as session:
        # One that was named must have a value.
        names = [name for name, found in session.run(has_value).items() if found or variables]
        session.run([copies[name] for name in names])
        _free_older_parts(session, {name: pairs[name][0].op._op.container for name in names})  # type: ignore[attr-defined]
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


def _free_older_parts(session: "Session", containers: dict[str, str]) -> None:
    held = session._remote.ask(lambda id: messages.Variables(id, list(containers)))
    for name, container in containers.items():
        parts = [own for own in held if (own.name, own.container) == (name, container)]
        newest = max(own.planned_ns for own in parts)
        older = [own.part for own in parts if own.part and own.planned_ns < newest]
        session._remote.ask(lambda id: messages.Variables(id, older, True, container=container))  # noqa: B023
