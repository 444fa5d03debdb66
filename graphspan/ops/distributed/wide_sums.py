"""Keeping the devices' terms of a sum in its accumulator's dtype, so that it is rounded once."""

from collections.abc import Callable, Sequence

from graphspan.graph.inference import try_infer
from graphspan.graph.op import Op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.casting import cast, wide_dtype, widen
from graphspan.ops.base.core import add_node


def has_narrow_floats(specs: Sequence[Spec]) -> bool:
    """Whether any has a dtype that sums are not accumulated in."""
    return any(
        spec.dtype.is_floating and wide_dtype(spec.dtype) is not spec.dtype for spec in specs
    )


def widening(
    op: Op, inputs: Sequence[Spec], outputs: Sequence[Spec]
) -> Callable[..., list[Tensor]] | None:
    """What builds the op's results from widened inputs. None if it has no wider form."""
    if not op.is_pure or not has_narrow_floats(outputs):
        return None
    wide = try_infer(op, [x._replace(dtype=wide_dtype(x.dtype)) for x in inputs])
    if wide is None or has_narrow_floats(wide):
        return None

    def build(*given: Tensor) -> list[Tensor]:
        results = add_node(op, [*map(widen, given)], "wide").outputs
        return [cast(y, spec.dtype) for y, spec in zip(results, outputs, strict=True)]

    return build
