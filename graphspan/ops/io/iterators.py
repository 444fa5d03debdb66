"""The nodes that start input pipelines and read from them. The worker runs them all.

A pipeline runs on one device. `copy_to_device` joins two: the first is exported, and the second is
started with a ticket for it, a small tensor that says where to ask for its elements. A variable
that a dataset function uses is exported in the same way.
"""

from graphspan.graph.node import Ref
from graphspan.graph.op import Op, op_base, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec

_HANDLE = Spec(dtypes.int64, ())
_TICKET = Spec(dtypes.uint8, (None,))


class InputOp(Op):
    """Any op of this module."""

    stateful = True
    is_movable = False


@register_op("IteratorV2")
class IteratorOp(InputOp):
    """An iterator that has to be initialised. Its output names it on its task."""

    def infer(self) -> Spec:
        return _HANDLE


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

    may_wait = True

    def infer(self, iterator: Spec) -> list[Spec]:
        return list(map(Spec, self.output_types, self.output_shapes))

    def gradient(self, node: object, *output_gradients: object) -> list[None]:
        return [None]
