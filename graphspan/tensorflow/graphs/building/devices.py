"""What becomes of the devices that a file names."""

from collections.abc import Callable, Mapping
from typing import Any

from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.scoping import device_name

Devices = str | Mapping[str, Any] | Callable[[str], Any]


def device_rule(devices: Devices) -> Callable[[str], str]:
    """From a stored device to the one to ask for. Raises TypeError or ValueError."""
    if isinstance(devices, Mapping):
        pairs = [(_fields(key), device_name(value or "")) for key, value in devices.items()]
        return lambda stored: _mapped(stored, pairs)
    if callable(devices):
        return lambda stored: device_name(devices(stored) or "")
    if devices not in ("keep", "clear"):
        raise ValueError(
            "devices must be 'keep', 'clear', a dict from stored devices to new ones, or a "
            f"function of the stored device; got {devices!r}"
        )
    return device_name if devices == "keep" else lambda stored: ""


def _fields(device: Any) -> dict[str, Any]:
    spec = DeviceSpec.from_string(device_name(device))
    return {field: value for field, value in vars(spec).items() if value is not None}


def _mapped(stored: str, pairs: list[tuple[dict[str, Any], str]]) -> str:
    """The value of the most specific key that fits. The key "" fits only a node with no device."""
    have = _fields(stored).items()
    fitting = [(key, new) for key, new in pairs if key.items() <= have and (key or not have)]
    return max(fitting, key=lambda pair: len(pair[0]))[1] if fitting else device_name(stored)
