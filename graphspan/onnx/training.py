"""Which of a model's weights become variables."""

from collections.abc import Callable, Iterable, Mapping

import onnx

from graphspan.graph.tensor import Tensor
from graphspan.onnx.schemas import Functions, all_nodes, function_of
from graphspan.ops.variables.variable import Variable

_FLOATS = (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)

# The inputs that configure an op, by position.
_SETTINGS = {
    "Clip": (1, 2),
    "DequantizeLinear": (1,),
    "Dropout": (1,),
    "NonMaxSuppression": (3, 4),
    "OneHot": (1, 2),
    "Pad": (2,),
    "Pow": (1,),
    "QLinearConv": (1, 4, 6),
    "QLinearMatMul": (1, 4, 6),
    "QuantizeLinear": (1,),
    "Resize": (1, 2),
    "Upsample": (1,),
}
# The inputs that hold running statistics, which no optimizer should change.
_STATISTICS = {"BatchNormalization": (3, 4)}
# Exporters put these between a stored tensor and its use, to share it or to change its precision.
_COPIES = {"Cast", "CastLike", "Identity"}

_Positions = Mapping[str, tuple[int, ...]]


class Trainer:
    """Makes the variables of one model."""

    def __init__(self, graph: onnx.GraphProto, functions: Functions) -> None:
        self.variables: dict[str, Variable] = {}
        self._settings = _inputs_at(graph.node, _SETTINGS, functions)
        self._statistics = _inputs_at(graph.node, _STATISTICS, functions)

    def is_weight(self, tensor: onnx.TensorProto) -> bool:
        """Whether this was learned. Exporters also store scalars here, such as each epsilon."""
        has_elements = len(tensor.dims) > 0 and 0 not in tensor.dims
        return tensor.data_type in _FLOATS and has_elements and tensor.name not in self._settings

    def variable(self, onnx_name: str, initial_value: Callable[[], Tensor], name: str) -> Tensor:
        """Make the variable for a weight."""
        variable = Variable(initial_value, onnx_name not in self._statistics, name=name)
        # Two subgraphs may each have a weight of one name.
        self.variables[variable.op.name if onnx_name in self.variables else onnx_name] = variable
        return variable.value()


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
