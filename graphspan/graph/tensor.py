"""Operations and tensors: the handles that users hold on a graph's nodes and their outputs."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from graphspan.graph import habits, hooks
from graphspan.graph.graph_def import NodeDef, input_name
from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Op
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Spec, merge_shapes
from graphspan.graph.types.tensor_shape import TensorShape, as_shape
from graphspan.graph.walks import upstream

if TYPE_CHECKING:
    from graphspan.graph.graph import Graph
    from graphspan.graph.region import Region


def _operator(name: str) -> Callable[..., "Tensor"]:
    return lambda *operands: hooks.operators[name](*operands)


def _reflected(name: str) -> Callable[..., "Tensor"]:
    return lambda right, left: hooks.operators[name](left, right)


@dataclasses.dataclass(frozen=True)
class Reference:
    """What `ref` returns. Two are equal if they stand for the same tensor or variable."""

    _wrapped: Any

    def deref(self) -> Any:
        """The tensor or variable."""
        return self._wrapped


class TensorLike:
    """What tensors and variables share: a dtype, a static shape and the operators."""

    __slots__ = ()

    # Makes `ndarray + tensor` call our reflected operator.
    __array_priority__ = 100

    def _as_tensor(self) -> "Tensor":
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._as_tensor()._spec.dtype

    @property
    def shape(self) -> TensorShape:
        """The shape, as far as it is known before a step runs."""
        return TensorShape(self._as_tensor()._spec.shape)

    @property
    def name(self) -> str:
        """`node:output`."""
        tensor = self._as_tensor()
        return f"{tensor.op.name}:{tensor.value_index}"

    @property
    def graph(self) -> "Graph":
        """The graph that this belongs to."""
        return self._as_tensor().op.graph

    @property
    def device(self) -> str:
        """The device asked for; it may be partial or empty."""
        return self._as_tensor().op.device

    def get_shape(self) -> TensorShape:
        """The same as `shape`."""
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Add to what is known of the shape. Raises ValueError if it contradicts that."""
        tensor = self._as_tensor()
        try:
            merged = merge_shapes(tensor._spec.shape, as_shape(shape))
        except ValueError as error:
            raise ValueError(f"cannot set the shape of {self.name!r}: {error}") from None
        tensor._spec = tensor._spec._replace(shape=merged)

    def ref(self) -> Reference:
        """A key for sets and dicts, whose `deref()` gives this back."""
        return Reference(self)

    experimental_ref = ref

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self.name!r} has no value until a step runs, so it is neither true nor false; "
            "use cond() to branch on it, or `is not None` to test that it exists"
        )

    def __iter__(self) -> Iterator["Tensor"]:
        shape = self._as_tensor()._spec.shape
        if not shape or shape[0] is None:
            raise TypeError(f"cannot iterate over {self.name!r}: it has no known first dimension")
        return (self[index] for index in range(shape[0]))

    def __eq__(self, other: object) -> bool:
        """By identity, as in TensorFlow 1."""
        if not isinstance(other, TensorLike):
            habits.warn_of_comparison(self.name, other, sys._getframe(1))
        return True if self is other else NotImplemented

    __hash__ = object.__hash__

    def __contains__(self, item: object) -> bool:
        habits.warn_of_membership(self.name, item)
        return any(part is item for part in self)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise self._not_an_array("NumPy")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        # Some functions, such as `array_equal`, would swallow the error of `__array__`.
        if function.__name__ == "shape":
            return self.shape
        raise self._not_an_array(f"{function.__module__}.{function.__name__}")

    def _not_an_array(self, taker: str) -> TypeError:
        return TypeError(
            f"{self.name!r} has no value until a step runs, so {taker} cannot take it; use a "
            "graphspan op, run the NumPy code in the step with py_func, or fetch the value first "
            "with Session.run"
        )

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _operator("truediv"), _reflected("truediv")
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _operator("mod"), _reflected("mod")
    __pow__, __rpow__ = _operator("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _operator("matmul"), _reflected("matmul")
    __and__, __rand__ = _operator("and"), _reflected("and")
    __or__, __ror__ = _operator("or"), _reflected("or")
    __xor__, __rxor__ = _operator("xor"), _reflected("xor")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __neg__, __abs__, __invert__ = _operator("neg"), _operator("abs"), _operator("invert")
    __getitem__ = _operator("getitem")


class Tensor(TensorLike):
    """Output number `value_index` of the `Operation` `op`. Tensors compare and hash by identity."""

    __slots__ = ("__weakref__", "_consumers", "_spec", "op", "value_index")

    def __init__(self, op: "Operation", value_index: int, spec: Spec) -> None:
        self.op = op
        self.value_index = value_index
        self._spec = spec
        self._consumers: list[Operation] = []

    def _as_tensor(self) -> "Tensor":
        return self

    @property
    def spec(self) -> Spec:
        """The dtype and static shape, in the form that an op's shape rule takes."""
        return self._spec

    @property
    def _ref(self) -> Ref:
        return self.op._id, self.value_index

    def consumers(self) -> list["Operation"]:
        """The operations that take this tensor as an input."""
        return list(self._consumers)

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """Compute this tensor in `session`, or in the default session."""
        return hooks.run(self, feed_dict, session)

    def __repr__(self) -> str:
        return f"<graphspan.Tensor {self.name!r} shape={self.shape} dtype={self.dtype.name}>"


def assume_spec(tensor: Tensor, spec: Spec) -> None:
    """Replace what the shape rule found, for a builder that knows more or less than it does."""
    tensor._spec = spec


class Operation:
    """A node of a `Graph`. The op functions make these; it is not constructed directly.

    Its attributes are for reading: its `graph`, its `name`, the tensors `inputs` and `outputs`, the
    operations `control_inputs` that it waits for, and the `device` that it asks for.
    """

    # Something of this process that the node's attributes refer to only by a key.
    _keeps_alive: object = None

    def __init__(
        self,
        graph: "Graph",
        name: str,
        op: Op,
        inputs: tuple[Tensor, ...],
        control_inputs: list["Operation"],
        specs: list[Spec],
        arm: "Region | None",  # The region, under the name that the released signature has.
        origin: tuple[str, int],
    ) -> None:
        self.graph = graph
        self.name = name
        self.inputs = inputs
        self.control_inputs = control_inputs
        self.outputs = [Tensor(self, index, spec) for index, spec in enumerate(specs)]
        self.device = ""
        self._id = -1  # Set when the graph takes the node.
        self._op = op
        self._region = arm
        self._colocate: tuple[Operation, ...] = ()
        self._exact = False
        self._recomputed: object = None  # The `recomputed` that it was made under.
        self._origin = origin

    @property
    def type(self) -> str:
        """The name of the op, such as `MatMul`."""
        return self._op.type

    @property
    def node_def(self) -> NodeDef:
        """A description of this node."""
        inputs = [input_name(tensor.op.name, tensor.value_index) for tensor in self.inputs]
        inputs += [f"^{control.name}" for control in self.control_inputs]
        return NodeDef(self.name, self.type, inputs, self.device, dict(self._op.attrs()))

    def values(self) -> tuple[Tensor, ...]:
        """The outputs."""
        return tuple(self.outputs)

    def get_attr(self, name: str) -> Any:
        """The value of one attribute. Raises ValueError if the op has none of that name."""
        attrs = self._op.attrs()
        if name not in attrs:
            raise ValueError(f"{self.type} {self.name!r} has no attribute {name!r}")
        return attrs[name]

    def colocation_groups(self) -> list[bytes]:
        """`b"loc:@name"` for each node that this is tied to, or for itself if there is none.

        A node that is itself tied to others stands for those.
        """
        seen = upstream([self], lambda node: node._colocate)
        return sorted(f"loc:@{node.name}".encode() for node in seen if not node._colocate)

    def run(self, feed_dict: Any = None, session: Any = None) -> None:
        """Run this operation in `session`, or in the default session."""
        hooks.run(self, feed_dict, session)

    @property
    def _origin_text(self) -> str:
        return "{}:{}".format(*self._origin)

    def _as_node(self) -> Node:
        return Node(
            self._id,
            self.name,
            self._op,
            tuple([tensor._ref for tensor in self.inputs]),
            tuple([control._id for control in self.control_inputs]) if self.control_inputs else (),
            tuple([tensor._spec for tensor in self.outputs]),
            self.device,
            tuple([other._id for other in self._colocate]) if self._colocate else (),
            None if self._region is None else (self._region.owner._id, self._region.index),
            self._exact,
        )

    def __repr__(self) -> str:
        return f"<graphspan.Operation {self.name!r} type={self.type}>"
