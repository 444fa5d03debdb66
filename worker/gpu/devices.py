"""The GPUs of one task."""

from collections.abc import Sequence

from graphspan.worker.gpu.spec import GpuSpec


class Gpus:
    """The open GPUs of a task, by device name."""

    def __init__(self, task: str, specs: Sequence[GpuSpec]) -> None:
        if specs:
            raise NotImplementedError("GPU devices cannot be opened yet")

    def trim(self) -> None:
        """Give idle memory back to the driver."""

    def close(self) -> None:
        """Let go of the devices."""
