"""Moving a pipeline's elements from one device to another."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.data.dataset import Dataset
from graphspan.data.stages import add_copy
from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.scoping import device_name
from graphspan.ops.io.datasets import AUTOTUNE

__all__ = ["AUTOTUNE", "copy_to_device", "prefetch_to_device"]


def copy_to_device(
    target_device: str | DeviceSpec, source_device: str | DeviceSpec = "/cpu:0"
) -> Callable[[Dataset], Dataset]:
    """A transformation for `Dataset.apply`: the elements go from worker to worker.

    The pipeline before it runs on `source_device`, and the rest, with its iterator, on
    `target_device`. What a name leaves open comes from the device scope of that part.
    """
    target, source = device_name(target_device), device_name(source_device)
    return lambda dataset: Dataset(add_copy(dataset._stage, source, target), dataset._element)


def prefetch_to_device(
    device: str | DeviceSpec, buffer_size: int | None = None
) -> Callable[[Dataset], Dataset]:
    """Like `copy_to_device` and then `prefetch`. The pipeline before it stays where it is."""
    copy = copy_to_device(device, "")
    return lambda dataset: copy(dataset).prefetch(buffer_size)


if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)
