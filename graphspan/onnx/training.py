"""Which of a model's weights become variables, and which variables imports share."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import onnx

from graphspan.graph.defaults import get_default_graph
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import Spec
from graphspan.onnx.reading.element_types import dtype_of
from graphspan.onnx.schemas import Functions, all_nodes, function_of
from graphspan.ops.base.core import convert_to_tensor
from graphspan.ops.variables.shared_variables import share_or_make
from graphspan.ops.variables.variable import Variable
from graphspan.ops.variables.variable_scope import get_variable_scope
from graphspan.sharding.mesh import Sharding

_FLOATS = [getattr(onnx.TensorProto, name) for name in ("BFLOAT16", "FLOAT16", "FLOAT", "DOUBLE")]

# The inputs that configure an op, by position.
_SETTINGS = {
    "Clip": (1, 2),
    "DequantizeLinear": (1,),
    "Dropout": (1,),
    "GatherBlockQuantized": (2,),
    "GroupQueryAttention": (7, 8),
    "MatMulNBits": (2, 3),
    "NonMaxSuppression": (3, 4),
    "OneHot": (1, 2),
    "Pad": (2,),
    "Pow": (1,),
    "QLinearConv": (1, 4, 6),
    "QLinearMatMul": (1, 4, 6),
    "QuantizeLinear": (1,),
    "Resize": (1, 2),
    # The tables of angles, which ONNX's op and onnxruntime's have at different places.
    "RotaryEmbedding": (1, 2, 3),
    "Upsample": (1,),
}
# The inputs that hold running statistics, which no optimizer should change.
_STATISTICS = {"BatchNormalization": (3, 4)}
# Exporters put these between a stored tensor and its use, to share it or to change its precision.
_COPIES = {"Cast", "CastLike", "Identity"}

_Positions = Mapping[str, tuple[int, ...]]


class _Imports(dict[str, list[tuple[str | None, Path | None, str]]]):
    """By variable scope, the `name`, the file and the `_prefix` of each import in one graph."""


def _prefix(file: Path | None, name: str | None) -> str:
    """What comes before an import's weights in the names by which they are shared.

    Exporters give the weights of different models the same names. So an import shares with the
    earlier one of its variable scope that had its file and its `name`, or else its file. Failing
    that, it shares only if the scope demands it.
    """
    scope = get_variable_scope()
    earlier = get_default_graph()._state(_Imports).setdefault(scope.name, [])
    matches = [prefix for *key, prefix in earlier if key == [name, file]]
    if scope.reuse:
        matches += [prefix for _, old, prefix in earlier if old == file]
    if scope.reuse is True:
        matches += [prefix for old, _, prefix in earlier if old == name]
    if not earlier or scope.reuse is True:
        matches.append("")
    prefix = matches[0] if matches else f"import_{len(earlier)}/"
    earlier.append((name, file, prefix))
    return prefix


class VariableMaker:
    """Makes the variables of one import, or finds them if the variable scope reuses."""

    def __init__(self, file: Path | None, name: str | None) -> None:
        self._prefix = _prefix(file, name)
        self._names: set[str] = set()

    def share_or_make(
        self, name: str, spec: Spec, make: Callable[[], Variable], sharding: Sharding | None
    ) -> Variable:
        """The variable that `make` builds with `sharding`, or an earlier import's of this name."""
        # Two subgraphs may each have a weight of one name, and two names may have one node name.
        unique, count = name, 0
        while unique in self._names:
            count += 1
            unique = f"{name}_{count}"
        self._names.add(unique)
        variable: Variable = share_or_make(self._prefix + unique, spec, make)
        if sharding not in (None, variable.sharding):
            raise ValueError(
                f"it shares the variable {variable.op.name!r}, which was not made with {sharding}; "
                "give the first import the same shardings"
            )
        return variable


class Trainer(VariableMaker):
    """Decides which weights of an ONNX model are variables."""

    def __init__(
        self, graph: onnx.GraphProto, functions: Functions, file: Path | None, name: str | None
    ) -> None:
        super().__init__(file, name)
        self.variables: dict[str, Variable] = {}
        self._settings = _inputs_at(graph.node, _SETTINGS, functions)
        self._statistics = _inputs_at(graph.node, _STATISTICS, functions)

    def is_weight(self, tensor: onnx.TensorProto) -> bool:
        """Whether this was learned. Exporters also store scalars here, such as each epsilon."""
        has_elements = len(tensor.dims) > 0 and 0 not in tensor.dims
        return tensor.data_type in _FLOATS and has_elements and tensor.name not in self._settings

    def variable(
        self,
        weight: onnx.TensorProto,
        initial_value: Callable[[], Tensor],
        name: str,
        sharding: Sharding | None,
    ) -> Tensor:
        """The value of the variable for a weight."""
        variable = self.share_or_make(
            name,
            Spec(dtype_of(weight.data_type), tuple(weight.dims)),
            lambda: Variable(
                initial_value, weight.name not in self._statistics, name=name, sharding=sharding
            ),
            sharding,
        )
        taken = weight.name in self.variables
        self.variables[variable.name.removesuffix(":0") if taken else weight.name] = variable
        return convert_to_tensor(variable)


def _inputs_at(
    nodes: Iterable[onnx.NodeProto], positions: _Positions, functions: Functions
) -> set[str]:
    """The names that reach these inputs of these ops, also by way of copies and of calls."""
    found: set[str] = set()
    sources = {}
    for node in all_nodes(nodes):
        wanted = positions.get(node.op_type, ())
        if (function := function_of(node, functions)) is not None:
            others = {key: other for key, other in functions.items() if other is not function}
            inner = _inputs_at(function.node, positions, others)
            wanted = tuple(at for at, name in enumerate(function.input) if name in inner)
        elif node.op_type in _COPIES and node.input and node.output:
            sources[node.output[0]] = node.input[0]
        found.update(name for at, name in enumerate(node.input) if at in wanted)
    for name in list(found):
        while name := sources.pop(name, ""):
            found.add(name)
    return found
