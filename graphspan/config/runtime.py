"""This process's device configuration, which is fixed once the runtime starts."""

import dataclasses
import functools
from typing import NamedTuple

from graphspan import errors
from graphspan.graph.user_code import warn
from graphspan.worker.gpu.driver import discovery, loading
from graphspan.worker.gpu.driver.spec import BYTES_PER_MB, GpuSpec


class PhysicalDevice(NamedTuple):
    """A piece of this host's hardware. All its cores together are one CPU."""

    name: str
    device_type: str


class LogicalDevice(NamedTuple):
    """A device that nodes can be put on: pass its `name` to `device`."""

    name: str
    device_type: str


@dataclasses.dataclass(frozen=True)
class LogicalDeviceConfiguration:
    """One of the parts that a physical device is split into. `memory_limit` is in MB."""

    memory_limit: float | None = None

    def __post_init__(self) -> None:
        if self.memory_limit is not None and not self.memory_limit > 0:
            raise ValueError(
                f"memory_limit must be a positive number of MB; got {self.memory_limit}"
            )


class Runtime:
    """It starts with the first in-process session, or the first list of logical devices."""

    def __init__(self) -> None:
        self.started = False
        self._has_cupy: bool | None = None
        self.soft_placement = False
        self.log_placement = False
        self.default_target = ""
        self.hidden: set[PhysicalDevice] = set()
        self.splits: dict[PhysicalDevice, list[LogicalDeviceConfiguration]] = {}

    @functools.cached_property
    def physical_devices(self) -> list[PhysicalDevice]:
        """The CPU, then each GPU."""
        counts = {"CPU": 1, "GPU": discovery.count_visible_gpus()}
        return [
            PhysicalDevice(f"/physical_device:{kind}:{index}", kind)
            for kind, count in counts.items()
            for index in range(count)
        ]

    def start(self) -> int:
        """Fix the configuration, and return the number of logical CPUs."""
        cpu = self.physical_devices[0]
        self.started = True
        return 0 if cpu in self.hidden else len(self.splits.get(cpu, [None]))

    def gpus(self) -> list[GpuSpec]:
        """The logical GPUs, whether or not CuPy can drive them."""
        specs = []
        for ordinal, card in enumerate(self.physical_devices[1:]):
            if card not in self.hidden:
                limits = [part.memory_limit or 0 for part in self.splits.get(card, ())]
                parts = [GpuSpec(ordinal, int(limit * BYTES_PER_MB)) for limit in limits]
                specs += parts or [GpuSpec(ordinal)]
        return specs

    def usable(self, gpus: list[GpuSpec]) -> list[GpuSpec]:
        """These GPUs, or none if CuPy cannot drive them. That gets one warning."""
        if gpus and self._has_cupy is None:
            self._has_cupy = self._find_cupy()
        return gpus if self._has_cupy else []

    def _find_cupy(self) -> bool:
        try:
            loading.load_cupy()
        except errors.FailedPreconditionError as error:
            silence = 'Only the CPU is used; config.set_visible_devices([], "GPU") silences this.'
            warn(f"{error.message}\n{silence}")
            return False
        return True

    def check_not_started(self, what: str) -> None:
        """Raise RuntimeError if it is too late to change `what`."""
        if self.started:
            raise RuntimeError(
                f"{what} cannot be changed once the runtime has started; "
                "do it before the first Session() or list_logical_devices()"
            )


runtime = Runtime()
