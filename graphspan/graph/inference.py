"""Running an op outside any step: its shape rule on specs, and its kernel on constants."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from graphspan.graph.op import Array, Op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec

# Shape rules see or work out the value of a tensor with at most this many elements.
MAX_VALUE_SIZE = 256


def infer_outputs(op: Op, inputs: Sequence[Spec]) -> list[Spec]:
    """The op's shape rule, always as a list. Raises what the rule raises."""
    specs = op.infer(*inputs)
    return [specs] if isinstance(specs, Spec) else list(specs)


def try_infer(op: Op, inputs: Sequence[Spec]) -> list[Spec] | None:
    """`infer_outputs` for a node that is already built, from what is now known of its inputs.

    None if the rule refuses them. That is no error yet: the kernel fails the step that reaches it.
    """
    try:
        return infer_outputs(op, inputs)
    except Exception:
        return None


def reliable_outputs(op: Op, inputs: Sequence[Spec]) -> list[Spec] | None:
    """`try_infer`, unless the rule is a user's, or only repeats what it was told of some data."""
    is_own = op.infer.__module__.startswith("graphspan.") and not op.handles_objects
    return try_infer(op, inputs) if op.certain_shape or (is_own and not op.may_wait) else None


def spec_of(array: Array) -> Spec:
    """What a shape rule gets to see of an array on the host."""
    known = np.asarray(array) if array.size <= MAX_VALUE_SIZE else None
    return Spec(dtypes.as_dtype(array.dtype), array.shape, known)


class _NoWorker:
    """The `KernelContext` of a kernel that runs outside any step."""

    xp = np

    def state(self, create: Callable[[], object]) -> NoReturn:
        raise LookupError("a node with state runs on its worker")


def evaluate(op: Op, inputs: Sequence[Array]) -> Any:
    """What the kernel of a pure op returns for NumPy arrays.

    None if it fails, which is an error only if a step runs the node, and with these values.
    """
    try:
        with np.errstate(all="ignore"):
            return op.bind(_NoWorker())(*inputs)
    except Exception:
        return None
