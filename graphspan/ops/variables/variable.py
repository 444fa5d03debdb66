"""`Variable`: a value that stays on its task from one step to the next."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from graphspan.graph import hooks
from graphspan.graph.defaults import GraphKeys, init_scope, name_scope
from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.tensor import Operation, Tensor, TensorLike
from graphspan.ops.base.core import emit, identity
from graphspan.ops.base.unsupported import warn_if_set
from graphspan.ops.control.control_flow import cond
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.state import scattering, variable_ops
from graphspan.ops.variables.initial_values import (
    Registry,
    build_initial_value,
    guard_other_variables,
    variable_shape,
)
from graphspan.sharding.mesh import Sharding, as_sharding


class SaveSliceInfo(NamedTuple):
    """Which box of the whole variable `full_name` a shard holds."""

    full_name: str
    full_shape: list[int]
    var_offset: list[int]
    var_shape: list[int]


class Variable(TensorLike):
    """A tensor that keeps its value between steps. Each use reads it at that point.

    It has no value until `initializer` runs. `initial_value` is a value, a tensor, or a function
    without arguments that builds one. Its shape becomes the variable's, unless `shape` gives a
    looser one or `validate_shape` is False. The variable joins `collections`, by default the global
    variables, and the trainable ones unless `trainable` is False. Optimizers pass it through
    `constraint` after each update. With a `sharding`, such as `mesh.split("rows")`, each device of
    the mesh makes and holds only its own part, whatever device scope the variable is made in.
    """

    # Set for a shard of a partitioned variable, and for the slots and averages of one.
    _save_slice_info: SaveSliceInfo | None = None

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        collections: Iterable[Any] | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        expected_shape: Any = None,
        import_scope: str | None = None,
        constraint: Callable[[Tensor], Any] | None = None,
        use_resource: bool | None = None,
        synchronization: Any = None,
        aggregation: Any = None,
        shape: Any = None,
        sharding: Sharding | None = None,
    ) -> None:
        if variable_def is not None or import_scope is not None:
            raise ValueError("graphspan reads no variable_def or import_scope; pass initial_value")
        if initial_value is None:
            raise ValueError("a variable needs an initial_value")
        if collections is not None and not isinstance(collections, list | tuple | set):
            raise ValueError(f"collections must be a list, tuple or set; got {collections!r}")
        if constraint is not None and not callable(constraint):
            raise ValueError(f"constraint must be a function of the value; got {constraint!r}")
        warn_if_set(
            caching_device=caching_device,
            use_resource=use_resource,
            synchronization=synchronization,
            aggregation=aggregation,
        )
        self._trainable = trainable is None or bool(trainable)
        self._constraint = constraint
        self._sharding = sharding
        self._initialized_value: Tensor | None = None

        with name_scope(name or None, "Variable", [initial_value]) as scope, init_scope():
            value, made_here = build_initial_value(initial_value, dtype, scope)
            static_shape = variable_shape(value, scope[:-1], validate_shape, expected_shape, shape)
            fields = value.dtype, static_shape, value.graph._scopes.container
            if sharding is None:
                self._tensor = emit(variable_ops.VariableOp(*fields), name=scope)
            else:
                op = variable_ops.ShardedVariable(*fields, as_sharding(sharding)._encoded())
                [self._tensor] = value.graph._add(op, [], scope, beside=[]).outputs
            for node in made_here:
                node.device = self.device
            self._initial_value = value
            self._guarded_initial_value = guard_other_variables(value)
            with self.graph.colocate_with(self, ignore_existing=True):
                self._initializer = variable_ops.initializer(
                    self._tensor, self._guarded_initial_value
                )

        keys = [GraphKeys.GLOBAL_VARIABLES] if collections is None else list(collections)
        keys += [GraphKeys.TRAINABLE_VARIABLES] * self._trainable
        self.graph.add_to_collections(keys, self)
        self.graph._state(Registry).variables[self.op] = self

    def _as_tensor(self) -> Tensor:
        return self._tensor

    def _shard_like(self, primary: "Variable") -> None:
        """If `primary` is a shard, make this slot of it the same shard of a whole slot."""
        if (box := primary._save_slice_info) is not None:
            before, found, after = self.op.name.rpartition(primary.op.name)
            if found:
                self._save_slice_info = box._replace(full_name=before + box.full_name + after)

    @property
    def op(self) -> Operation:
        """The variable's node."""
        return self._tensor.op

    @property
    def initializer(self) -> Operation:
        """The operation that gives the variable its initial value."""
        return self._initializer

    @property
    def initial_value(self) -> Tensor:
        """The tensor that the variable was made from. Fetching it does not read the variable."""
        return self._initial_value

    @property
    def trainable(self) -> bool:
        """Whether optimizers update it by default."""
        return self._trainable

    @property
    def constraint(self) -> Callable[[Tensor], Any] | None:
        """The function that optimizers apply to the value after each update."""
        return self._constraint

    @property
    def sharding(self) -> Sharding | None:
        """How it lies on a mesh, if it does."""
        return self._sharding

    def initialized_value(self) -> Tensor:
        """The variable's value if it has one, and otherwise its initial value."""
        if self._initialized_value is None:
            graph = self.graph
            with graph.control_dependencies(None), graph.colocate_with(self, ignore_existing=True):
                self._initialized_value = cond(
                    variable_ops.is_variable_initialized(self),
                    self.read_value,
                    lambda: self._guarded_initial_value,
                )
            graph._state(Registry).guards.add(self._initialized_value.op)
        return self._initialized_value

    def value(self) -> Tensor:
        """The variable as a tensor. Each node that uses it reads the variable at that point."""
        return self._tensor

    def read_value(self) -> Tensor:
        """One read, under the current control dependencies, that all its users share."""
        return identity(self, name="read")

    def assign(
        self,
        value: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        """Store `value`. Returns the new value, or the operation if `read_value` is False."""
        return _result(variable_ops.assign(self, value, True, use_locking, name), read_value)

    def assign_add(
        self,
        delta: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        """Add `delta` atomically. Returns what `assign` does."""
        return _result(variable_ops.assign_add(self, delta, use_locking, name), read_value)

    def assign_sub(
        self,
        delta: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        """Subtract `delta` atomically. Returns what `assign` does."""
        return _result(variable_ops.assign_sub(self, delta, use_locking, name), read_value)

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        """The rows `indices`: the same as `gather`."""
        return gather(self, indices, name=name)

    def scatter_update(
        self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None
    ) -> Tensor:
        """`scatter_update` with the rows of an `IndexedSlices`."""
        return scattering.scatter_update(self, *_rows_of(sparse_delta), name=name)

    def scatter_add(
        self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None
    ) -> Tensor:
        """`scatter_add` with the rows of an `IndexedSlices`."""
        return scattering.scatter_add(self, *_rows_of(sparse_delta), name=name)

    def scatter_sub(
        self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None
    ) -> Tensor:
        """`scatter_sub` with the rows of an `IndexedSlices`."""
        return scattering.scatter_sub(self, *_rows_of(sparse_delta), name=name)

    def scatter_mul(
        self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None
    ) -> Tensor:
        """`scatter_mul` with the rows of an `IndexedSlices`."""
        return scattering.scatter_mul(self, *_rows_of(sparse_delta), name=name)

    def scatter_div(
        self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None
    ) -> Tensor:
        """`scatter_div` with the rows of an `IndexedSlices`."""
        return scattering.scatter_div(self, *_rows_of(sparse_delta), name=name)

    def scatter_min(
        self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None
    ) -> Tensor:
        """`scatter_min` with the rows of an `IndexedSlices`."""
        return scattering.scatter_min(self, *_rows_of(sparse_delta), name=name)

    def scatter_max(
        self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None
    ) -> Tensor:
        """`scatter_max` with the rows of an `IndexedSlices`."""
        return scattering.scatter_max(self, *_rows_of(sparse_delta), name=name)

    def scatter_nd_update(self, indices: Any, updates: Any, name: str | None = None) -> Tensor:
        """`scatter_nd_update` on this variable."""
        return scattering.scatter_nd_update(self, indices, updates, name=name)

    def scatter_nd_add(self, indices: Any, updates: Any, name: str | None = None) -> Tensor:
        """`scatter_nd_add` on this variable."""
        return scattering.scatter_nd_add(self, indices, updates, name=name)

    def scatter_nd_sub(self, indices: Any, updates: Any, name: str | None = None) -> Tensor:
        """`scatter_nd_sub` on this variable."""
        return scattering.scatter_nd_sub(self, indices, updates, name=name)

    def eval(self, session: Any = None) -> Any:
        """Fetch the value in `session`, or in the default session."""
        return self._tensor.eval(session=session)

    def load(self, value: Any, session: Any = None) -> None:
        """Store `value` now, in `session` or the default session, without adding to the graph."""
        hooks.run(self._initializer, {self._initializer.inputs[1]: value}, session)

    def __getitem__(self, key: Any) -> Tensor:
        """A part of the value. Unless `key` is a mask, the result has the method `assign`."""
        return variable_ops.assignable(self._tensor[key])

    def __repr__(self) -> str:
        return f"<graphspan.Variable {self.name!r} shape={self.shape} dtype={self.dtype.name}>"


def _rows_of(delta: Any) -> tuple[Tensor, Tensor]:
    if not isinstance(delta, IndexedSlices):
        raise TypeError(f"sparse_delta must be an IndexedSlices; got {delta!r}")
    return delta.indices, delta.values


def _result(update: Tensor, read_value: bool) -> Tensor | Operation:
    return update if read_value else update.op
