"""Adding a stage to the graph, and deciding which device its pipeline runs on."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from graphspan.graph.defaults import get_default_graph, init_scope, name_scope
from graphspan.graph.device_spec import DeviceSpec, merge_device_names
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.user_code import warn
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import Const, convert_to_tensor, is_tensor
from graphspan.ops.io.datasets import Copy, Stage


class Argument(NamedTuple):
    """An input of a stage."""

    tensor: Tensor
    # A constant that we made. Nobody feeds it, so it goes into the pipeline and is never copied.
    literal: bool


@dataclasses.dataclass(frozen=True, eq=False)
class StageNode:
    """A stage in the graph, with all that an iterator needs to start it."""

    node: Operation
    # What its pipeline asks for so far.
    device: str
    sources: Sequence["StageNode"]
    arguments: Sequence[Argument]
    variables: Sequence[Tensor] = ()
    # For a Copy stage: the last stage of the pipeline before it, on the source device.
    copy_of: "StageNode | None" = None


@contextlib.contextmanager
def stage_scope(name: str | None, default: str, values: Iterable[Any]) -> Iterator[str]:
    """Yield a stage's name. No step runs a stage, so it is in no branch and waits for nothing."""
    with name_scope(name, default, values) as scope, init_scope():
        yield scope


def argument(value: Any, name: str, dtype: dtypes.DType | None = None) -> Argument:
    """Convert one input of a stage."""
    tensor = convert_to_tensor(value, dtype, name)
    return Argument(tensor, not is_tensor(value) and isinstance(tensor.op._op, Const))


def scalar(value: Any, name: str, dtype: dtypes.DType = dtypes.int64) -> Argument:
    """Convert a count or a flag. Raises TypeError or ValueError."""
    if is_tensor(value) and value.dtype.is_integer and dtype.is_integer:
        value = cast(value, dtype)
    try:
        converted = argument(value, name, dtype)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name}: {error}") from None
    if converted.tensor.spec.rank not in (None, 0):
        raise ValueError(f"{name} must be a scalar; got {converted.tensor.spec}")
    return converted


def add_stage(
    op: Stage,
    name: str,
    sources: Sequence[StageNode],
    arguments: Sequence[Argument],
    variables: Sequence[Tensor] = (),
) -> StageNode:
    """Add a stage. It runs with its sources; its device scope only fills in what they left open."""
    graph = get_default_graph()
    for source in sources:
        graph._check_member(source.node)
    node = graph._add(op, [tensor for tensor, _ in arguments], name)
    requests = [source.device for source in sources]
    if all(node.device != source.node.device for source in sources):
        requests.append(node.device)
    device = ""
    for request in requests:
        device = settle(device, request, node)
    return StageNode(node, device, sources, arguments, variables)


def add_copy(before: StageNode, source: str, target: str) -> StageNode:
    """Add the stage that brings the elements of `before` from `source` to `target`."""
    with stage_scope(None, "CopyToDeviceDataset", [before.node]) as scope:
        stage = add_stage(Copy(()), scope, [], [])
    return dataclasses.replace(
        stage,
        device=within(stage.device, target),
        copy_of=dataclasses.replace(before, device=within(before.device, source)),
    )


def settle(device: str, request: str, asker: Operation) -> str:
    """Add `request` to a pipeline's `device`, or warn if the two contradict each other."""
    merged = merge_device_names(device, request)
    if merged == merge_device_names(request, device):
        return merged
    warn(
        f"{asker.name!r} runs with the rest of its pipeline on {device}, not on {request}; "
        "move the elements with data.experimental.copy_to_device"
    )
    return device


def within(scope: str, device: str) -> str:
    """`device`, completed from `scope` unless that is about another job."""
    jobs = {DeviceSpec.from_string(name).job for name in (scope, device)} - {None}
    return device if len(jobs) > 1 else merge_device_names(scope, device)
