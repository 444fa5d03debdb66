"""The base class of ops: everything about one kind of computation, in one place."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Container, Hashable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeVar, dataclass_transform

from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Spec

if TYPE_CHECKING:
    from graphspan.graph.tensor import Operation
    from graphspan.native.library import Job
    from graphspan.sharding.boxes import BoxCopy
    from graphspan.sharding.rules import Rule

# A NumPy or CuPy array, or a NumPy scalar for rank 0. Strings are always object arrays of bytes.
Array = Any
# The module that makes those arrays: `numpy` or `cupy`.
ArrayModule = Any
Kernel = Callable[..., Any]

_T = TypeVar("_T")
_OpT = TypeVar("_OpT", bound="Op")

# Cost estimates count an unknown dimension as this long.
ASSUMED_DIMENSION = 32


class Cost(NamedTuple):
    """The static estimate for one run of a node."""

    flops: int
    bytes_touched: int


class VariableRef(Protocol):
    """A variable on its task, as a kernel gets it. Every method is atomic.

    All but `assign` raise FailedPreconditionError if the variable is not initialised.
    """

    @property
    def initialized(self) -> bool:
        """Whether it has a value."""

    @property
    def size(self) -> int:
        """The number of elements; 0 if it is not initialised."""

    @property
    def shape_if_idle(self) -> tuple[int, ...] | None:
        """The value's shape, or None if it has none or another thread is using it. Never waits."""

    def attached(self, key: Hashable, create: Callable[[], _T]) -> _T:
        """State that lives beside the variable, shared as it is, made on first use. No lock.

        If it has `nbytes`, those are listed as the variable's.
        """

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Zeros on the variable's device, for attached state. They count against its limit."""

    def inspect(self, compute: Callable[[Array], _T]) -> _T:
        """Return `compute(value)` while no update can begin. The result must not be a view."""

    def read(self) -> Array:
        """Return the value, without a copy. Later updates leave the returned array as it is."""

    def assign(self, value: Array, validate_shape: bool = True, spare: bool = False) -> Array:
        """Store a copy of `value`, or if it is `spare` perhaps itself, and return the new value."""

    def update(self, compute: Callable[[Array, Array], object]) -> Array:
        """Call `compute(old, out)`, which must fill `out`, and return that as the new value.

        `out` is `old` itself when nobody else holds it. So `compute` checks its arguments before
        it writes, and changes `old` only through `out`.
        """


class KernelContext(Protocol):
    """What a worker offers to one node when it compiles a partition."""

    @property
    def xp(self) -> ArrayModule:
        """The array module of the node's device."""

    def state(self, create: Callable[[], _T]) -> _T:
        """Return this node's state in this session, made on first use. All plans share it."""


class Operand(Protocol):
    """An input of a node, as `Op.simplify` sees it."""

    @property
    def dtype(self) -> DType:
        """The type of its elements."""

    @property
    def spec(self) -> Spec:
        """What is certain of it in this step, which may be more or less than its static shape."""

    @property
    def constant(self) -> Array | None:
        """Its value, if it is a constant."""

    @property
    def op(self) -> "Op | None":
        """The op that makes it, if that is a pure op of one input, beside this node."""

    @property
    def input(self) -> "Operand":
        """The input of `op`. A rule may return it only if `op` cannot fail on it."""


# What a node can be replaced with: an operand, or another op and its operands.
Rewrite = Operand | tuple["Op", Sequence[Operand]] | None


class Op:
    """A kind of computation. Subclasses are declared with `register_op`.

    An instance holds a node's attributes as dataclass fields, which travel to the workers: None,
    bool, int, float, complex, str, bytes, DType, NumPy arrays, and tuples of those.
    """

    # A new trait needs a name that no attribute of a user's op is likely to have.
    type: ClassVar[str]
    # The result depends on more than the inputs, or the kernel has an effect. Such a node runs only
    # while its step is alive, and no pass may merge or fold it.
    stateful: ClassVar[bool] = False
    # The node stands for a variable, and its output is that variable's value.
    is_variable: ClassVar[bool] = False
    # The first this many inputs must be variables. The kernel gets them as `VariableRef`, and the
    # node runs on their device.
    variable_inputs: ClassVar[int] = 0
    # The kernel changes those variables.
    updates_variables: ClassVar[bool] = False
    # The kernel needs NumPy; it cannot run on another array module.
    cpu_only: ClassVar[bool] = False
    # The positions of inputs whose values the kernel reads in Python, such as shapes and axes. They
    # are NumPy arrays on every device; all other inputs are arrays of `xp`.
    host_inputs: ClassVar[Container[int]] = ()
    # With no device asked for, the node runs where its first input is, so that the input stays put.
    follows_input: ClassVar[bool] = False
    # The kernel takes the same short time whatever the size of its inputs.
    constant_time: ClassVar[bool] = False
    # `out` may be one of the kernel's inputs. See `result_shape`.
    in_place: ClassVar[bool] = False
    # `out` may also be a longer view of the first input's memory, which begins with its rows.
    extends_first_input: ClassVar[bool] = False
    # The kernel stores its last input. One more argument may say that nothing else needs it.
    stores_last_input: ClassVar[bool] = False
    # The inputs broadcast together, and each element of the one output follows from their elements
    # at the same place. See `mixed_axes`.
    is_elementwise: ClassVar[bool] = False
    # For an elementwise op: the function of the array module that is the whole kernel.
    kernel_ufunc: ClassVar[str | None] = None
    # The kernel is the "sum", "mean", "max" or "min" of its input along `mixed_axes`.
    kernel_reduction: ClassVar[str | None] = None
    # The kernel only indexes, joins and computes with arrays of `xp`. See `is_traceable`.
    traces_kernel: ClassVar[bool] = False
    # Such a kernel adds many elements up, or joins them otherwise, so their order can matter.
    accumulates: ClassVar[bool] = False
    # An input or output is a Python object, which only passes for an array.
    handles_objects: ClassVar[bool] = False
    # The op has `decompose`. See `Composite`.
    is_composite: ClassVar[bool] = False
    # The output is the one input. The optimiser drops such a node if it is also pure.
    is_identity: ClassVar[bool] = False
    # The output is the one input, as the output's dtype.
    is_cast: ClassVar[bool] = False
    # The node has no inputs, and each device that uses its value keeps that from step to step.
    is_constant: ClassVar[bool] = False
    # It is elementwise and linear in all its inputs together, so it can run on terms of a sum.
    is_linear: ClassVar[bool] = False
    # The order of the inputs does not matter.
    is_commutative: ClassVar[bool] = False
    # Unless the kernel fails, its outputs are as `infer` says, so the optimiser may rely on that.
    certain_shape: ClassVar[bool] = False
    # It only reports, checks or changes a shape, so `simplify` counts as shape optimisation.
    shape_only: ClassVar[bool] = False
    # The kernel looks at its input's shape, and at none of its elements.
    reads_only_shape: ClassVar[bool] = False
    # Automatic placement may choose its device. False if it uses something that is on one task.
    is_movable: ClassVar[bool] = True
    # Its device may turn to another step while the node waits, for a file or for Python code.
    may_wait: ClassVar[bool] = False
    # It only gets its input ready to be sent, so it should run as soon as that is made.
    prepares_transfer: ClassVar[bool] = False
    # For one device's node of a collective: what plans and timelines call that.
    collective_kind: ClassVar[str] = ""
    # The attribute that gives the number of outputs, which the master checks before `infer` runs.
    output_count_attr: ClassVar[str | None] = None

    @property
    def is_pure(self) -> bool:
        """Whether it is only a kernel of its inputs and attributes, to merge, fold or drop."""
        kind = type(self)
        has_kernel = kind.kernel is not Op.kernel or kind.bind is not Op.bind
        return has_kernel and not self.stateful and not self.variable_inputs

    @property
    def is_traceable(self) -> bool:
        """Whether a native `while_loop` may run `kernel` once, on symbols, and replay its steps."""
        copies = type(self).copied_boxes is not Op.copied_boxes
        return self.traces_kernel or self.is_elementwise or self.constant_time or copies

    @property
    def kernel_product(self) -> tuple[bool, bool] | None:
        """If the kernel is one `matmul` of its two inputs: whether it transposes each."""
        return None

    @property
    def steps_awaited(self) -> int:
        """How many steps may have to be in flight before this node can end; 0 if it needs none."""
        return 0

    def infer(self, *inputs: Any, **unused: Any) -> Spec | Sequence[Spec]:
        """Given a `Spec` for each input, return the output's, or a list for any other number.

        Raises TypeError for a wrong dtype and ValueError for a wrong shape.
        """
        raise NotImplementedError

    def kernel(self, xp: ArrayModule, *inputs: Any, **unused: Any) -> Any:
        """Compute the output, or a sequence of them if there are several, in the inferred dtype.

        Inputs may be read-only and are never changed; the result may be one of them, or a view.
        Static shapes can be wrong, so kernels go by the arrays alone. ValueError, TypeError,
        IndexError and ArithmeticError reach the user as InvalidArgumentError. A result that is
        known without looking at any element, such as a shape, is best made with NumPy on every
        device: it then stays on the host.
        """
        raise NotImplementedError

    def bind(self, context: KernelContext) -> Kernel:
        """Return the function of the inputs that each step calls. Runs once for each plan."""
        return functools.partial(self.kernel, context.xp)

    def reads_on_host(self, position: int, count: int) -> bool:
        """Whether this one of the node's `count` inputs is among `host_inputs`."""
        return position in self.host_inputs

    def result_shape(self, *inputs: Any, **unused: Any) -> tuple[int, ...]:
        """Return the shape of the one output, given the input arrays.

        An op that overrides this has a kernel that takes `out=`, fills that C-contiguous array and
        returns it. Workers use it for large results, to reuse buffers and to compute straight into
        shared memory.
        """
        raise NotImplementedError

    def work(self, *inputs: Any, **unused: Any) -> int:
        """Roughly how many elements the kernel will touch, given the input arrays.

        Small work runs on the event loop. Override this if the output can be far larger than the
        inputs.
        """
        return sum(value.size for value in inputs)

    def mixed_axes(self, rank: int) -> Sequence[int] | None:
        """The axes along which the kernel combines elements, once its inputs broadcast to `rank`.

        An op that gives these can be fused: its kernel may be run on pieces, cut along earlier
        axes. An op that works row by row gives `[-1]`. None means that it cannot be cut.
        """
        return () if self.is_elementwise else None

    def loop_form(self, xp: ArrayModule, *inputs: Any, **unused: Any) -> Any:
        """The kernel's steps, from which a native loop or a CUDA kernel is generated.

        It runs on symbols, which have a dtype but no shape or values. They take arithmetic, `clip`,
        some functions of `xp`, and `sum`, `mean`, `max` and `min` along axis -1. Anything else only
        means that there is no loop. By default this is the kernel itself.
        """
        return self.kernel(xp, *inputs)

    def native_job(self, *inputs: Any, **unused: Any) -> "Job | None":
        """Given a `Spec` of known shape for each input, the call of the core that is the kernel.

        A native loop then makes that call itself, and not through Python.
        """
        return None

    def decompose(self, *inputs: Any, **unused: Any) -> Any:
        """For a `Composite`: build the output, or a list of them, from the input tensors.

        It may use any op but variables, placeholders, random ops, `cond` and `while_loop`.
        """
        raise NotImplementedError(f"{self.type} has no decompose method")

    def gradient(self, node: "Operation", *output_gradients: Any, **unused: Any) -> Sequence[Any]:
        """Build the gradient for each input, or None, from the gradient for each output.

        An output that nothing differentiable used gets zeros, or None if it can have no gradient.
        A complex gradient is not conjugated: the loss changes by `real(gradient * change)`.
        """
        raise LookupError(f"no gradient is defined for {self.type} {node.name!r}")

    def sharding_rule(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> "Rule | str | None":
        """Say how devices can each run the op on their parts of the inputs, whose ranks are known.

        A rule labels the axes, as in `"... i j, j k -> ... i k; sum"`. A label that the output
        lacks is split only if `sum`, `max` or `min` says how to join the devices' results. `_`, and
        each label in an option like `"j whole"`, is never split. With no rule, an elementwise op
        is split along any axis, a composite is decomposed, and any other op gets whole inputs.
        """
        return None

    def copied_boxes(self, *shapes: Any, **unused: Any) -> "Sequence[BoxCopy]":
        """Given the inputs' shapes, the boxes of them that make up the one output.

        Empty if the op does more than copy them. The sharding pass merges a chain of such copies.
        """
        return ()

    def simplify(self, *inputs: Any, **unused: Any) -> Rewrite:
        """Given an `Operand` for each input, return a cheaper way to the one output, or None.

        That is an operand, or an op and a list of operands. It must give the same bits and errors.
        """
        return None

    def on_variable(self) -> "Op | None":
        """An op that does the same, but takes as its first input a variable, not its value."""
        return None

    def on_narrow_input(self, stored: Spec) -> "Op | None":
        """An op that does the same, but takes as its last input 16-bit floats, not their cast."""
        return None

    def is_view_of(self, source: "Op") -> bool:
        """For estimates: whether the outputs share the memory of the first input, from `source`."""
        return self.constant_time

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        """Estimate one run. By default, one operation for each element of the largest tensor."""
        if self.constant_time:
            return Cost(0, 0)
        specs = [*inputs, *outputs]
        sizes = [estimated_size(spec) for spec in specs]
        touched = sum(size * spec.dtype.size for size, spec in zip(sizes, specs, strict=True))
        return Cost(max(sizes, default=0), touched)

    def attrs(self) -> dict[str, Any]:
        """The attributes, by name."""
        return vars(self)


def inputs_from(position: int) -> range:
    """For `host_inputs`: this position and all later ones."""
    return range(position, sys.maxsize)


def estimated_size(spec: Spec, unknown: int = ASSUMED_DIMENSION) -> int:
    """The number of elements, if each unknown dimension is `unknown` long."""
    size = 1
    for dim in (None,) if spec.shape is None else spec.shape:
        size *= unknown if dim is None else dim
    return size


@dataclass_transform(frozen_default=True, eq_default=False)
def op_base(cls: type[_OpT]) -> type[_OpT]:
    """Make the class a frozen dataclass, whose fields come first in each op that is based on it."""
    # Each generated method is compiled at import, so make only those that ops need.
    return dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)


OPS: dict[str, type[Op]] = {}


@dataclass_transform(frozen_default=True, eq_default=False)
def register_op(type_name: str) -> Callable[[type[_OpT]], type[_OpT]]:
    """Make the class a frozen dataclass, known to every process as `type_name`."""

    def register(cls: type[_OpT]) -> type[_OpT]:
        if type_name in OPS:
            raise ValueError(f"an op named {type_name!r} is already registered")
        cls.type = type_name
        OPS[type_name] = cls
        return op_base(cls)

    return register
