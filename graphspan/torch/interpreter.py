"""Converting the nodes of an exported graph, in order."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from graphspan.graph.defaults import get_default_graph, name_scope
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.scope import node_name
from graphspan.onnx.values import as_tensor, is_static, scalar
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import identity
from graphspan.ops.control.checks import Assert
from graphspan.ops.control.control_flow import cond
from graphspan.ops.math.elementwise import arithmetic, logic
from graphspan.torch import converters  # noqa: F401  (They fill the table.)
from graphspan.torch.converting import Call, converter_of, name_of
from graphspan.torch.gathering import Gathering
from graphspan.torch.lines import source_line
from graphspan.torch.tensors import spec_of

# Arithmetic on lengths and other numbers that are symbolic while PyTorch traces.
_ON_NUMBERS: dict[Any, Callable[..., Any]] = {
    **{own: own for own in (operator.add, operator.sub, operator.mul, operator.neg, operator.pow)},
    **{own: own for own in (operator.floordiv, operator.mod, operator.truediv)},
    **{own: own for own in (operator.lt, operator.le, operator.gt, operator.ge)},
    operator.eq: logic.equal,
    operator.ne: logic.not_equal,
    operator.and_: logic.logical_and,
    operator.or_: logic.logical_or,
    torch.sym_not: logic.logical_not,
    torch.sym_max: arithmetic.maximum,
    torch.sym_min: arithmetic.minimum,
    torch.sym_float: lambda x: cast(x, dtypes.float64),
    **dict.fromkeys([torch.sym_int, math.trunc], lambda x: cast(x, dtypes.int64)),
    math.floor: lambda x: cast(arithmetic.floor(x), dtypes.int64),
    math.ceil: lambda x: cast(arithmetic.ceil(x), dtypes.int64),
    **dict.fromkeys(
        [math.sqrt, torch.sym_sqrt, torch._sym_sqrt], lambda x: cast(x, dtypes.float64) ** 0.5
    ),
}
_ASSERTIONS = "_assert_scalar.default", "_assert_async.msg"
# What these say is in the shapes and the dtypes, or is asserted by other nodes.
_HINTS = "_assert_tensor_metadata.default", "sym_constrain_range_for_size.default"


def is_supported(target: Any) -> bool:
    """Whether a node that calls this can be converted."""
    is_structure = target in (operator.getitem, torch.ops.higher_order.cond)
    is_check = name_of(target) in (*_ASSERTIONS, *_HINTS)
    return is_structure or is_check or target in _ON_NUMBERS or converter_of(target) is not None


class Interpreter:
    """`checks` gathers the assertions that hold for the program to be right.

    The nodes of each submodule that `regions` names are made within that context manager.
    """

    def __init__(
        self, draw: Callable[[Any, str], Tensor], regions: Mapping[str, Any], gathering: Gathering
    ) -> None:
        self.checks: list[Operation] = []
        self._draw, self._regions, self._gathering = draw, regions, gathering

    def run(self, module: GraphModule, inputs: Sequence[Any]) -> list[Any]:
        """Given a value for each placeholder, return the outputs. Raises ValueError."""
        graph = get_default_graph()
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        gathered = self._gathering.regions(module.graph, values)
        for node in module.graph.nodes:
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "get_attr":
                values[node] = getattr(module, str(node.target))
            elif node.op == "call_function":
                start, line = graph.version, source_line(node)
                try:
                    with name_scope(_scope_of(node)), self._region_of(node, gathered):
                        values[node] = _like(self._call(node, args, kwargs), node.meta.get("val"))
                except (TypeError, ValueError) as error:
                    where = " at {}:{}".format(*line) if line else ""
                    raise ValueError(f"cannot import {node.target}{where}: {error}") from error
                for made in (
                    graph._nodes[start:] if node.target is not torch.ops.higher_order.cond else ()
                ):
                    made._origin = line or made._origin
        return list(args[0])

    def _region_of(self, node: Node, gathered: Mapping[Node, Any]) -> Any:
        regions = [self._regions[path] for path in _modules_of(node) if path in self._regions]
        return regions[0] if regions else gathered.get(node, contextlib.nullcontext())

    def _call(self, node: Node, args: Any, kwargs: Any) -> Any:
        target: Any = node.target
        if target is operator.getitem:
            return args[0][args[1]]
        if target is torch.ops.higher_order.cond:
            test, *branches, operands = args
            yes, no = (functools.partial(self._branch, own, operands) for own in branches)
            return cond(scalar(as_tensor(test, dtypes.bool)), yes, no, strict=True)
        if target in _ON_NUMBERS:
            return target(*args) if is_static(args) else _ON_NUMBERS[target](*_alike(args))
        if name_of(target) in _ASSERTIONS:
            self.require(args[0], args[1])
        if (converter := converter_of(target)) is None:
            return None
        args = self._gathering.arguments(node, args)
        bound = {own.name: own.default_value for own in target._schema.arguments}
        bound |= dict(zip(bound, args, strict=False)) | kwargs
        positional = [bound[own.name] for own in target._schema.arguments if not own.kwarg_only]
        return converter(Call(node, bound, self._draw), *positional)

    def require(self, test: Any, message: str) -> None:
        """Fail each step in which the test does not hold."""
        self.checks.append(Assert(scalar(as_tensor(test, dtypes.bool)), [message]))

    def _branch(self, module: GraphModule, operands: Sequence[Any]) -> list[Tensor]:
        inner = Interpreter(self._draw, {}, self._gathering)
        return inner.after_checks(inner.run(module, operands))

    def after_checks(self, results: Sequence[Any], *others: Operation) -> list[Tensor]:
        """The results as tensors that wait for `checks`, and for these nodes."""
        with get_default_graph().control_dependencies([*self.checks, *others]):
            return [identity(_alike([result])[0]) for result in results]


def _alike(numbers: Sequence[Any]) -> list[Tensor]:
    """Python's numbers and ours, as tensors of the one dtype that Python would compute in."""
    if len(numbers) == 1 and isinstance(numbers[0], Tensor):
        return list(numbers)
    kinds = {x.dtype.kind if isinstance(x, Tensor) else type(x).__name__[0] for x in numbers}
    dtype = dtypes.float64 if "f" in kinds else dtypes.bool if kinds == {"b"} else dtypes.int64
    return [as_tensor(number, dtype) for number in numbers]


def _modules_of(node: Node) -> list[str]:
    """The names of those whose calls made the node, from the outermost on."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return [path for path in paths if not path.startswith("_empty")]


def _scope_of(node: Node) -> str:
    """The innermost module's name, and the op's."""
    path = ["", *_modules_of(node)][-1]
    return node_name(f"{path}/{name_of(node.target).partition('.')[0].lstrip('_')}")


def _like(result: Any, example: Any) -> Any:
    """With the dtype and the static shape that PyTorch found."""
    if isinstance(example, list | tuple):
        return [_like(*pair) for pair in zip(result, example, strict=False)]
    if not isinstance(example, torch.Tensor) or result is None:
        return result
    dtype, shape, _ = spec_of(example)
    result = as_tensor(result, dtype)
    result.set_shape(shape)
    return result
