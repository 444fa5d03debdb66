"""Listing, hiding and splitting devices, and connecting to a cluster."""

from collections.abc import Iterable
from typing import Any, TypeVar

from graphspan.config.runtime import (
    LogicalDevice,
    LogicalDeviceConfiguration,
    PhysicalDevice,
    runtime,
)
from graphspan.graph.device_spec import DeviceSpec
from graphspan.protocol import messages
from graphspan.protocol.client import ask_once
from graphspan.protocol.settings import default_task, task_of

_Device = TypeVar("_Device", PhysicalDevice, LogicalDevice)

_CLUSTER_TIMEOUT_S = 10.0


def _of_type(devices: Iterable[_Device], device_type: str | None) -> list[_Device]:
    return [device for device in devices if device_type in (None, device.device_type)]


def _check_known(device: PhysicalDevice) -> None:
    if not isinstance(device, PhysicalDevice) or device not in runtime.physical_devices:
        raise ValueError(f"{device!r} is not one of list_physical_devices()")


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """This host's CPU and GPUs. It neither starts the runtime nor makes a CUDA context."""
    return _of_type(runtime.physical_devices, device_type)


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The physical devices that are not hidden."""
    return [device for device in list_physical_devices(device_type) if device not in runtime.hidden]


def set_visible_devices(
    devices: PhysicalDevice | Iterable[PhysicalDevice], device_type: str | None = None
) -> None:
    """Hide every physical device but these; with `device_type`, only devices of that type.

    Raises RuntimeError if that is a change and the runtime has started.
    """
    visible = [devices] if isinstance(devices, PhysicalDevice) else list(devices)
    for device in visible:
        _check_known(device)
        if device_type not in (None, device.device_type):
            raise ValueError(f"{device.name} is not a {device_type}")
    hidden = (runtime.hidden | set(list_physical_devices(device_type))) - set(visible)
    if hidden != runtime.hidden:
        runtime.check_not_started("the visible devices")
        runtime.hidden = hidden


def get_logical_device_configuration(
    device: PhysicalDevice,
) -> list[LogicalDeviceConfiguration] | None:
    """The parts that `device` is split into, or None if it is whole."""
    _check_known(device)
    return list(runtime.splits[device]) if device in runtime.splits else None


def set_logical_device_configuration(
    device: PhysicalDevice, logical_devices: Iterable[LogicalDeviceConfiguration]
) -> None:
    """Split a physical device. Each part of a GPU needs a `memory_limit`; a CPU's take none.

    Raises RuntimeError if that is a change and the runtime has started.
    """
    _check_known(device)
    parts = list(logical_devices)
    if not parts or not all(isinstance(part, LogicalDeviceConfiguration) for part in parts):
        raise ValueError(f"expected one or more LogicalDeviceConfiguration; got {parts!r}")
    limited = [part.memory_limit is not None for part in parts]
    if device.device_type == "CPU" and any(limited):
        raise ValueError("logical CPUs share the host's memory, so they take no memory_limit")
    if device.device_type == "GPU" and not all(limited):
        raise ValueError("each logical GPU needs a memory_limit, in MB")
    if parts != runtime.splits.get(device):
        runtime.check_not_started("the logical devices")
        runtime.splits[device] = parts


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The devices that `Session()` has. This starts the runtime.

    After `experimental_connect_to_cluster`, those are the default task's under their short names,
    and then every device of the cluster under its full name.
    """
    cpus = runtime.start()
    if not runtime.default_target:
        counts = {"CPU": cpus, "GPU": len(runtime.usable(runtime.gpus()))}
        specs = [
            DeviceSpec(device_type=kind, device_index=index)
            for kind, count in counts.items()
            for index in range(count)
        ]
    else:
        names = _cluster_devices(runtime.default_target)
        home = default_task(list(map(task_of, names)))
        local = [f"/device:{n.rpartition('/device:')[2]}" for n in names if task_of(n) == home]
        specs = list(map(DeviceSpec.from_string, [*local, *names]))
    return _of_type((LogicalDevice(s.to_string(), s.device_type or "") for s in specs), device_type)


def _cluster_devices(target: str) -> list[str]:
    return list(ask_once(target, messages.ListDevices(), _CLUSTER_TIMEOUT_S))


def experimental_connect_to_cluster(target: Any) -> None:
    """Make every later `Session()` run on the cluster at `target`. An empty target undoes that.

    Raises UnavailableError, and changes nothing, if the cluster cannot be reached.
    """
    target = getattr(target, "target", target)
    if not isinstance(target, str):
        raise TypeError(f"expected a cluster or its target; got {target!r}")
    if target:
        _cluster_devices(target)
    runtime.default_target = target


def get_soft_device_placement() -> bool:
    """Whether sessions that are given no `ConfigProto` use soft placement."""
    return runtime.soft_placement


def set_soft_device_placement(enabled: bool) -> None:
    """Set `allow_soft_placement` for later sessions that are given no `ConfigProto`."""
    runtime.soft_placement = bool(enabled)
