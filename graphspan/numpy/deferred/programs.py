"""A program is a list of calls, without their data. Equal programs share one graph and plan."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphspan.graph.graph import Graph
from graphspan.graph.inference import infer_outputs
from graphspan.graph.op import Op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.dtypes import as_dtype
from graphspan.graph.types.spec import Spec
from graphspan.numpy.deferred.options import options
from graphspan.numpy.deferred.values import Dims, Kind, Origin, Primitive
from graphspan.ops.base.core import Identity, add_node, emit, placeholder
from graphspan.ops.distributed.sharded import ShardOp
from graphspan.sharding.mesh import Mesh, Sharding, decode_sharding

# A primitive, its inputs, and the line that asked for it. The results of all calls are numbered in
# their order, and the program's input `i` is `~i`.
Instruction = tuple[Primitive, tuple[int, ...], Origin]

# An axis with fewer elements for each device would be split too unevenly.
_MIN_ROWS = 8


class Program:
    """It is equal to any other with the same inputs, instructions and outputs."""

    __slots__ = ("_hash", "_key", "inputs", "instructions", "outputs")

    def __init__(
        self, inputs: Sequence[Kind], instructions: Sequence[Instruction], outputs: Sequence[int]
    ) -> None:
        self._key = tuple(inputs), tuple(instructions), tuple(outputs)
        self.inputs, self.instructions, self.outputs = self._key
        self._hash = hash(self._key)

    @property
    def weight(self) -> int:
        """About how many nodes it has."""
        return sum(weight_of(primitive) for primitive, _, _ in self.instructions)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Program) and self._key == other._key)


class Nested:
    """Builds the nodes of a primitive that has programs of its own."""

    weight: int

    def __call__(self, lowering: "Lowering", *inputs: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError


def weight_of(primitive: Primitive) -> int:
    """See `Program.weight`."""
    return primitive[0].weight if isinstance(primitive[0], Nested) else 1


def primitive_of(op: Op | functools.partial[Any]) -> Primitive:
    """For an op, or for a function of tensors with its first arguments, which must be hashable."""
    if isinstance(op, functools.partial):
        return op.func, op.args
    return type(op), tuple(vars(op).values())


def nbytes_of(kind: Kind) -> int:
    """The size of a value."""
    return math.prod(kind[1]) * kind[0].itemsize


def default_sharding(mesh: Mesh | None, kind: Kind) -> Sharding | None:
    """A large value is split by rows; or if it has too few, along its longest axis."""
    shape = kind[1]
    if mesh is None or mesh.size < 2 or not shape or nbytes_of(kind) < options.split_bytes:
        return None
    names = sorted(mesh.axes, key=lambda name: -mesh.axes[name])
    axes = sorted(range(len(shape)), key=lambda axis: -min(shape[axis], _MIN_ROWS * mesh.size))
    by_axis = dict(zip(axes, names, strict=False))
    return mesh.split(*map(by_axis.get, range(len(shape))))


def kind_of(spec: Spec) -> Kind:
    """The shape must be known."""
    assert spec.size is not None, f"an Array cannot be {spec}"
    shape: Any = spec.shape
    return spec.dtype.numpy, shape


class _Home(NamedTuple):
    """The mesh that a tensor's work belongs on, and whether it is on the workers yet."""

    mesh: Mesh | None
    is_fed: bool = False


class Lowering:
    """Adds the nodes of programs to the default graph.

    Inference spreads a split from tensor to tensor. So it is enough to split each large result
    that comes from no large Array, such as zeros or an outer product.
    """

    def __init__(self, graph: Graph, default_mesh: Mesh | None) -> None:
        self._graph, self._mesh = graph, default_mesh
        self._homes: dict[Tensor, _Home] = {}
        self._blamed: set[int] = set()
        self._before_split: dict[Tensor, Tensor] = {}

    def add_input(self, kind: Kind, mesh: Mesh | None, is_fed: bool) -> Tensor:
        """A placeholder for a value on this mesh, or for one from the client."""
        tensor = placeholder(kind[0], kind[1])
        self._homes[tensor] = _Home(mesh, is_fed)
        return tensor

    def alike(self, tensor: Tensor, source: Tensor) -> Tensor:
        """Return the tensor, which from now on belongs on the mesh of `source`."""
        self._homes[tensor] = _Home(self._homes.get(source, _Home(None)).mesh)
        return tensor

    def mesh_of(self, *tensors: Tensor) -> Mesh | None:
        """That of the Arrays which they come from, or else the default."""
        meshes = (home.mesh for tensor in tensors if (home := self._homes.get(tensor)))
        return next(filter(None, meshes), self._mesh)

    def replay(
        self, program: Program, inputs: Sequence[Tensor], ends: list[int] | None = None
    ) -> list[Tensor]:
        """Return the outputs. `ends` gets the graph's version after each instruction."""
        made: list[Tensor] = []
        for primitive, operands, origin in program.instructions:
            given = [made[slot] if slot >= 0 else inputs[~slot] for slot in operands]
            made += self._lower(primitive, given, origin)
            if ends is not None:
                ends.append(self._graph.version)
        return [made[slot] if slot >= 0 else inputs[~slot] for slot in program.outputs]

    def _lower(self, primitive: Primitive, inputs: list[Tensor], origin: Origin) -> list[Tensor]:
        first, mesh, (build, arguments) = self._graph.version, self.mesh_of(*inputs), primitive
        if build is ShardOp:
            mesh = decode_sharding(*arguments).mesh
            # What is new is then made as asked, and not first by rows.
            inputs = [self._before_split.get(tensor, tensor) for tensor in inputs]
        outer, self._mesh = self._mesh, mesh
        try:
            results = self.build(primitive, inputs)
        finally:
            self._mesh = outer
        if not (build is ShardOp or isinstance(build, Nested) or any(map(self._leads, inputs))):
            results = [self._split(result, mesh) for result in results]
        for result in results:
            self._homes.setdefault(result, _Home(mesh if mesh is not outer else None))
        for node in self._graph._nodes[first:]:
            if node._id not in self._blamed:
                self._blamed.add(node._id)
                node._origin = origin
                if mesh is not None and not node._op.is_constant and node._region is None:
                    node.device = mesh.devices[0]
        return results

    def build(self, primitive: Primitive, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The primitive's own nodes."""
        build, arguments = primitive
        if isinstance(build, Nested):
            return list(build(self, *inputs))
        if build is Identity and default_sharding(self._mesh, kind_of(inputs[0].spec)):
            return [self._split(inputs[0], self._mesh)]  # So that the client cuts a feed.
        if isinstance(build, type):
            return list(add_node(build(*arguments), inputs).outputs)
        results = build(*arguments, *inputs)
        return [results] if isinstance(results, Tensor) else list(results)

    def _leads(self, tensor: Tensor) -> bool:
        kind = kind_of(tensor.spec)
        is_fed = tensor in self._homes and self._homes[tensor].is_fed
        return bool(kind[1]) and not is_fed and nbytes_of(kind) >= options.split_bytes

    def _split(self, tensor: Tensor, mesh: Mesh | None) -> Tensor:
        sharding = default_sharding(mesh, kind_of(tensor.spec))
        if sharding is None:
            return tensor
        split = emit(ShardOp(sharding._encoded()), tensor)
        self._before_split[split] = tensor
        return split


@functools.lru_cache(4096)
def infer(primitive: Primitive, inputs: tuple[Kind, ...]) -> tuple[Kind, ...]:
    """The kinds of a primitive's results. Raises what its shape rules raise."""
    build, arguments = primitive
    if isinstance(build, type):
        specs = infer_outputs(build(*arguments), [_spec(*kind) for kind in inputs])
        return tuple(map(kind_of, specs))
    with Graph().as_default() as graph:
        lowering = Lowering(graph, None)
        tensors = [lowering.add_input(kind, None, False) for kind in inputs]
        return tuple(kind_of(result.spec) for result in lowering.build(primitive, tensors))


def _spec(dtype: Any, shape: Dims) -> Spec:
    return Spec(as_dtype(dtype), shape)
