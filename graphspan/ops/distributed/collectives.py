"""`all_reduce`, from ordinary nodes: the master's Send and Recv pairs do the moving."""

from collections.abc import Callable, Sequence
from typing import Any

from graphspan.graph.defaults import colocate_with, exact_transfers, name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Shape, Spec, merge_shapes
from graphspan.ops.array.joining import concat
from graphspan.ops.array.matching import same_shape
from graphspan.ops.array.shapes import reshape, shape
from graphspan.ops.base.core import add_node, convert_to_tensor, identity
from graphspan.ops.base.rules import NUMBER, common_dtype
from graphspan.ops.math.elementwise.arithmetic import add_n

# Up to this size a message costs more than its bytes, so one round of messages beats two.
_MAX_EXCHANGED_BYTES = 4096


@register_op("ShareOut")
class ShareOut(Op):
    """Flattens a tensor, and cuts it into `count` pieces that differ by one element at most."""

    count: int

    output_count_attr = "count"

    def infer(self, x: Spec) -> list[Spec]:
        if x.size is None:
            return [Spec(x.dtype, (None,))] * self.count
        return [Spec(x.dtype, (stop - start,)) for start, stop in self._bounds(x.size)]

    def _bounds(self, size: int) -> list[tuple[int, int]]:
        return [(size * i // self.count, size * (i + 1) // self.count) for i in range(self.count)]

    def work(self, x: Array) -> int:
        return 0 if x.flags.c_contiguous else int(x.size)

    def kernel(self, xp: ArrayModule, x: Array) -> list[Array]:
        flat = x.reshape(-1)
        return [flat[start:stop] for start, stop in self._bounds(x.size)]

    def gradient(self, node: Operation, *pieces: Tensor) -> list[Tensor]:
        return [_put_together(pieces, node.inputs[0])]


def _put_together(pieces: Sequence[Tensor], like: Tensor) -> Tensor:
    return reshape(concat(list(pieces), 0), shape(like))


def all_reduce(tensors: Sequence[Any], name: str | None = None) -> list[Tensor]:
    """Return the sum of `tensors` once for each of them, on that one's device.

    Each of the n devices sums one n-th of the elements and hands that to the others, so it sends
    2(n-1)/n of a tensor, which is the least possible. Tensors of up to 4 KiB are sent whole, in
    one round instead of two. All results have the same bits; so they never travel as bfloat16.
    Tensors of different shapes raise ValueError, or fail the step if only that shows it.
    """
    if not isinstance(tensors, list | tuple) or not tensors:
        raise ValueError(f"all_reduce needs a list with a tensor for each device; got {tensors!r}")
    with name_scope(name, "all_reduce", tensors), exact_transfers():
        inputs = [convert_to_tensor(tensor) for tensor in tensors]
        dtype = common_dtype(NUMBER, *(x.spec for x in inputs))
        common: Shape = None
        for x in inputs:
            common = merge_shapes(common, x.spec.shape)

        def on_each(build: Callable[[int], Any]) -> list[Any]:
            results = []
            for index, x in enumerate(inputs):
                with colocate_with(x, ignore_existing=True):
                    results.append(build(index))
            return results

        nbytes = Spec(dtype, common).nbytes
        # Between two devices, whole tensors are no more bytes than halves sent twice.
        if len(inputs) <= 2 or (nbytes is not None and nbytes <= _MAX_EXCHANGED_BYTES):
            own = on_each(lambda index: identity(inputs[index]))
            return on_each(lambda index: add_n(own))
        # Pieces have lost their shape. Every result needs the first input's, so one check does.
        with colocate_with(inputs[0], ignore_existing=True):
            checked = [same_shape("the inputs", *inputs), *inputs[1:]]
        pieces = on_each(lambda index: add_node(ShareOut(len(inputs)), [checked[index]]).outputs)
        sums = on_each(lambda index: add_n([own[index] for own in pieces]))
        return on_each(lambda index: _put_together(sums, inputs[index]))
