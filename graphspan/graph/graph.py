"""The graph that users build."""

import contextlib
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.graph_def import GraphDef
from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.inference import infer_outputs
from graphspan.graph.names import NameTable, check_name
from graphspan.graph.op import Op
from graphspan.graph.region import scopes_of, sees
from graphspan.graph.scoping import DeviceFunction, Scopes, device_name
from graphspan.graph.tensor import Operation, Tensor, TensorLike
from graphspan.graph.types.spec import Spec
from graphspan.graph.user_code import user_line

_T = TypeVar("_T")


class _DefaultGraphs(threading.local):
    def __init__(self) -> None:
        self.stack: list[Graph] = []


default_graphs = _DefaultGraphs()


class Graph:
    """A set of operations. It can grow at any time, also between the steps of a session.

    `seed` is what `set_random_seed` sets. Threads may add to one graph, each in its own scopes.
    """

    def __init__(self) -> None:
        self.seed: int | None = None
        self._nodes: list[Operation] = []
        self._by_name: dict[str, Operation] = {}
        # Further outputs of an imported node that became several, by their names in its file.
        self._aliases: dict[str, Tensor] = {}
        self._names = NameTable()
        self._collections: dict[Any, list[Any]] = {}
        self._states: dict[type[Any], Any] = {}
        self._scopes = Scopes()
        self._lock = threading.RLock()  # A signal handler may add nodes, as a `Saver` does.
        self._finalized = False

    # Growing

    def _add(
        self,
        op: Op,
        inputs: Sequence[Tensor],
        name: str | None = None,
        *,
        beside: Sequence[Operation] | None = None,
        from_regions: bool = False,
    ) -> Operation:
        """Add a node under the current scopes. A name that ends in `/` is taken as it is.

        `beside` replaces the device and colocation scopes. `from_regions` is for the nodes that
        carry values out of a branch or loop.
        """
        self._check_not_finalized()
        scopes = self._scopes
        name = self._node_name(op.type if name is None else name)
        for tensor in inputs:
            self._check_member(tensor)
        if not from_regions:
            inputs = [t if sees(scopes.region, t.op) else self._reach(t, name) for t in inputs]
        for control in scopes.controls:
            if not sees(scopes.region, control):
                raise _escape_error(control, name)
        specs = _infer(op, inputs, name)
        node = Operation(
            self, name, op, tuple(inputs), list(scopes.controls), specs, scopes.region, user_line()
        )
        node._exact, node._recomputed = scopes.exact, scopes.recomputed
        if beside is None:
            scopes.assign_device(node)
        node._colocate = scopes.colocate if beside is None else tuple(beside)
        for anchor in node._colocate:
            # An op on a variable runs where that is, whatever it asked for.
            home = anchor.inputs[0].op if anchor._op.variable_inputs else anchor
            node.device = home.device or node.device
        with self._lock:
            if self._by_name.setdefault(name, node) is not node:
                raise ValueError(f"the graph already has a node named {name!r}")
            node._id = len(self._nodes)
            self._nodes.append(node)
            while self._nodes[node._id] is not node:  # A signal handler's nodes came first.
                node._id += 1
        for tensor in dict.fromkeys(inputs):
            tensor._consumers.append(node)
        return node

    def _node_name(self, name: str) -> str:
        check_name(name, nested=bool(self._scopes.name))
        if not name.endswith("/"):
            return self.unique_name(name)
        with self._lock:
            self._names.reserve(name[:-1])
        return name[:-1]

    def _rename(self, node: Operation, name: str) -> None:
        """Give a new node a name that its importer has set aside."""
        with self._lock:
            self._by_name[name] = self._by_name.pop(node.name)
            node.name = name

    def _reach(self, tensor: Tensor, user: str) -> Tensor:
        for region in scopes_of(self._scopes.region):
            if region.reach is not None and (stand_in := region.reach(tensor)) is not None:
                return stand_in
        raise _escape_error(tensor.op, user)

    def _check_member(self, item: Tensor | Operation) -> None:
        if item.graph is not self:
            raise ValueError(f"{item.name!r} belongs to another graph; graphs cannot be mixed")

    def _check_not_finalized(self) -> None:
        if self._finalized:
            raise RuntimeError("the graph is finalized and cannot be changed")

    def finalize(self) -> None:
        """Make every later change to the graph raise RuntimeError."""
        self._finalized = True

    @property
    def finalized(self) -> bool:
        """Whether `finalize` was called."""
        return self._finalized

    @property
    def version(self) -> int:
        """A number that grows with each added operation."""
        return len(self._nodes)

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        """Return an unused full name for `name` in the current name scope."""
        prefix = self._scopes.name
        with self._lock:
            return self._names.unique(f"{prefix}/{name}" if prefix else name, mark_as_used)

    # Looking things up

    def get_operations(self) -> list[Operation]:
        """All operations, in the order they were made."""
        return list(self._nodes)

    def get_operation_by_name(self, name: str) -> Operation:
        """The node of this full name. Raises KeyError, or ValueError for a tensor's name."""
        if ":" in name:
            raise ValueError(f"{name!r} names a tensor; an operation's name has no colon")
        if name not in self._by_name:
            raise KeyError(f"the graph has no operation named {name!r}")
        return self._by_name[name]

    def get_tensor_by_name(self, name: str) -> Tensor:
        """The tensor named `node:output`. Raises KeyError, or ValueError for another form."""
        node_name, _, index = name.partition(":")
        if not index.isdecimal():
            raise ValueError(f"{name!r} is not a tensor's name, which is like '{node_name}:0'")
        if name in self._aliases:
            return self._aliases[name]
        outputs = self.get_operation_by_name(node_name).outputs
        if int(index) >= len(outputs):
            raise KeyError(f"there is no tensor {name!r}: the node has {len(outputs)} output(s)")
        return outputs[int(index)]

    def as_graph_element(
        self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True
    ) -> Tensor | Operation:
        """Return the tensor or operation of this graph that a name, variable or handle means."""
        if isinstance(obj, bytes):
            obj = obj.decode()
        if isinstance(obj, str):
            if allow_tensor and (":" in obj or not allow_operation):
                return self.get_tensor_by_name(obj)
            return self.get_operation_by_name(obj)
        element: Tensor | Operation
        if allow_tensor and isinstance(obj, TensorLike):
            element = obj._as_tensor()
        elif allow_operation and isinstance(obj, Operation):
            element = obj
        else:
            kinds = ["a tensor"] * allow_tensor + ["an operation"] * allow_operation
            raise TypeError(f"expected {', '.join(kinds)} or a name; got {obj!r}")
        self._check_member(element)
        return element

    def _as_operation(self, obj: Any) -> Operation:
        # An `IndexedSlices` would otherwise build its dense tensor.
        element = self.as_graph_element(obj.op if isinstance(obj, IndexedSlices) else obj)
        return element.op if isinstance(element, Tensor) else element

    def as_graph_def(self, *, add_shapes: bool = False) -> GraphDef:
        """A description of every node; with `add_shapes`, also of the shapes of its outputs."""
        description = GraphDef()
        for node in self.get_operations():
            description.node.append(node.node_def)
            if add_shapes:
                description.node[-1].annotate(tensor.spec for tensor in node.outputs)
        return description

    # Collections

    def add_to_collection(self, name: Any, value: Any) -> None:
        """Append `value` to the list kept under `name`."""
        self._check_not_finalized()
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: Any, value: Any) -> None:
        """Append `value` to each of these collections, once."""
        for name in [names] if isinstance(names, str) else dict.fromkeys(names):
            self.add_to_collection(name, value)

    def get_collection_ref(self, name: Any) -> list[Any]:
        """The list kept under `name` itself, not a copy."""
        return self._collections.setdefault(name, [])

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        """A copy of the collection; with `scope`, of the items whose name starts with it."""
        items = self._collections.get(name, [])
        if scope is None:
            return list(items)
        return [item for item in items if hasattr(item, "name") and re.match(scope, item.name)]

    def get_all_collection_keys(self) -> list[Any]:
        """The names of the collections. As in TensorFlow, only those that are strings."""
        return [name for name in self._collections if isinstance(name, str)]

    def clear_collection(self, name: Any) -> None:
        """Empty a collection."""
        self._check_not_finalized()
        self._collections.pop(name, None)

    def _state(self, kind: type[_T]) -> _T:
        """This graph's one instance of `kind`, made on first use. Higher layers keep state so."""
        state: _T | None = self._states.get(kind)
        return self._states.setdefault(kind, kind()) if state is None else state

    # Scopes

    @contextlib.contextmanager
    def as_default(self) -> Iterator["Graph"]:
        """Make this the graph that new operations go to, in this thread."""
        default_graphs.stack.append(self)
        try:
            yield self
        finally:
            default_graphs.stack.pop()

    @contextlib.contextmanager
    def name_scope(self, name: str | None) -> Iterator[str]:
        """Prefix new names, and yield the prefix. Pass that to re-enter; None is the top level."""
        prefix = self._node_name(name) if name else ""
        with self._scopes.set(name=prefix):
            yield f"{prefix}/" if prefix else ""

    def get_name_scope(self) -> str:
        """The current prefix, without its last slash."""
        return self._scopes.name

    def device(
        self, device_name_or_function: str | DeviceSpec | DeviceFunction | None
    ) -> AbstractContextManager[None]:
        """Ask for a device for new operations. Nested scopes merge; None clears the outer ones."""
        if device_name_or_function is None:
            return self._scopes.set(devices=())
        scope = device_name_or_function
        entry = scope if callable(scope) else device_name(scope)
        return self._scopes.set(devices=(*self._scopes.devices, entry))

    def colocate_with(self, op: Any, ignore_existing: bool = False) -> AbstractContextManager[None]:
        """Put new operations on the same device as `op`, whatever the enclosing device scopes."""
        if op is None and not ignore_existing:
            raise ValueError("colocate_with(None) needs ignore_existing=True")
        anchors = () if ignore_existing else self._scopes.colocate
        if op is not None:
            anchors += (self._as_operation(op),)
        return self._scopes.set(devices=(), colocate=anchors)

    def control_dependencies(
        self, control_inputs: Iterable[Any] | None
    ) -> AbstractContextManager[None]:
        """Make new operations wait for these. None leaves all such scopes, branches and loops."""
        if control_inputs is None:
            return self._scopes.set(controls=(), region=None)
        controls = [*self._scopes.controls, *map(self._as_operation, control_inputs)]
        return self._scopes.set(controls=tuple(dict.fromkeys(controls)))

    @contextlib.contextmanager
    def container(self, container_name: str) -> Iterator[str]:
        """Put new variables in a named container, which `Session.reset` can clear on its own.

        Those in `gs.SESSION_CONTAINER` belong to the session that uses them, and go with it.
        """
        with self._scopes.set(container=container_name):
            yield container_name


def _infer(op: Op, inputs: Sequence[Tensor], name: str) -> list[Spec]:
    try:
        return infer_outputs(op, [tensor.spec for tensor in inputs])
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        given = ", ".join(f"{tensor.name!r} {tensor.spec}" for tensor in inputs)
        raise kind(f"{op.type} {name!r}: {error}" + (given and f"\n  inputs: {given}")) from None


def _escape_error(inner: Operation, user: str) -> ValueError:
    return ValueError(
        f"{user!r} cannot use {inner.name!r}, which was made inside another cond, while_loop or "
        "dataset function; return it from there, and use the result"
    )
