"""The nodes that start input pipelines and read from them. The worker runs them all.

A pipeline runs on one device. `copy_to_device` joins two: the first is exported, and the second is
started with a ticket for it, a small tensor that says where to ask for its elements. A variable
that a dataset function uses is exported in the same way.
"""

from collections.abc import Sequence

import numpy as np

from graphspan.graph.node import Ref
from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, compatible

_HANDLE = Spec(dtypes.int64, ())
_TICKET = Spec(dtypes.uint8, (None,))
_HANDLE_PREFIX = b"iterator:"


class InputOp(Op):
    """Any op of this module."""

    stateful = True
    is_movable = False


@register_op("IteratorV2")
class IteratorOp(InputOp):
    """An iterator that has to be initialised. Its output names it on its task."""

    def infer(self) -> Spec:
        return _HANDLE


@register_op("gs.IteratorToStringHandle")
class ToStringHandle(InputOp):
    """Names an iterator in a form that a program can fetch and feed."""

    cpu_only = True

    def infer(self, iterator: Spec) -> Spec:
        return Spec(dtypes.string, ())

    def kernel(self, xp: ArrayModule, iterator: Array) -> Array:
        return np.array(b"%s%d" % (_HANDLE_PREFIX, int(iterator)), object)


@register_op("gs.IteratorFromStringHandle")
class FromStringHandle(InputOp):
    """The reverse."""

    cpu_only = True

    def infer(self, handle: Spec) -> Spec:
        if handle.dtype is not dtypes.string or handle.shape:
            raise ValueError(f"string_handle must be one string; got {handle}")
        return _HANDLE

    def kernel(self, xp: ArrayModule, handle: Array) -> Array:
        before, _, number = (b"" if handle.ndim else handle.item()).partition(_HANDLE_PREFIX)
        if before or not number.isdigit():
            raise ValueError("feed the value that Session.run gives for Iterator.string_handle()")
        return np.array(int(number), np.int64)


@op_base
class StartPipeline(InputOp):
    """Starts the pipeline that ends in the stage `dataset`.

    Its last inputs are the values of the tensors `captured`, and then a ticket for each of the Copy
    stages and variables in `imports`. The pipeline computes every other input of a stage itself.
    """

    dataset: int
    captured: tuple[Ref, ...]
    imports: tuple[int, ...]
    # Only the first run in a session acts.
    once: bool
    # The encoded `Pipeline`, which the master fills in.
    body: bytes = b""


@register_op("MakeIterator")
class MakeIterator(StartPipeline):
    """Its first input is the iterator, which it also returns."""

    def infer(self, *inputs: Spec) -> Spec:
        return _HANDLE


@register_op("ExportDataset")
class ExportDataset(StartPipeline):
    """Returns a ticket, and ends what it exported before."""

    def infer(self, *inputs: Spec) -> Spec:
        return _TICKET


@register_op("ExportVariable")
class ExportVariable(InputOp):
    """Returns a ticket with which a dataset function can run ops on the variable."""

    variable_inputs = 1

    def infer(self, variable: Spec) -> Spec:
        return _TICKET


@register_op("IteratorGetNext")
class GetNext(InputOp):
    """Takes the iterator's next element."""

    output_types: tuple[dtypes.DType, ...]
    output_shapes: tuple[Shape, ...]
    # The program has declared those, and has not got them from a dataset.
    declared: bool = False

    may_wait = True

    def check(self, element: Sequence[Array]) -> None:
        """Raise ValueError unless the element is as declared."""
        wanted = list(map(Spec, self.output_types, self.output_shapes))
        if len(element) != len(wanted) or not all(
            value.dtype == spec.dtype.numpy and compatible(value.shape, spec.shape)
            for value, spec in zip(element, wanted, strict=True)
        ):
            found = (Spec(dtypes.as_dtype(value.dtype), value.shape) for value in element)
            raise ValueError(
                f"the iterator was made for elements of ({', '.join(map(str, wanted))}), "
                f"but its dataset gave ({', '.join(map(str, found))})"
            )

    def infer(self, iterator: Spec) -> list[Spec]:
        return list(map(Spec, self.output_types, self.output_shapes))

    def gradient(self, node: object, *output_gradients: object) -> list[None]:
        return [None]
