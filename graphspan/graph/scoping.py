"""The scopes in force while one thread adds nodes to one graph."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from graphspan.graph.device_spec import DeviceSpec, merge_device_names
from graphspan.graph.region import Region
from graphspan.graph.tensor import Operation

DeviceFunction = Callable[[Operation], "str | DeviceSpec | None"]


class Scopes(threading.local):
    """What new nodes get. Each thread has its own values. Tuples go outermost first."""

    name: str = ""
    devices: tuple[str | DeviceFunction, ...] = ()
    colocate: tuple[Operation, ...] = ()
    controls: tuple[Operation, ...] = ()
    container: str = ""
    region: Region | None = None
    exact: bool = False
    recomputed: object = None

    @contextlib.contextmanager
    def set(self, **values: Any) -> Iterator[None]:
        """Change these fields until the block ends."""
        previous = {field: getattr(self, field) for field in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(previous)

    def assign_device(self, node: Operation) -> None:
        """Set `node.device` from the device scopes. Inner scopes go first, and so win."""
        for scope in reversed(self.devices):
            if isinstance(scope, str):
                node.device = merge_device_names(scope, node.device)
            else:
                node.device = device_name(scope(node) or "")


def device_name(device: str | DeviceSpec) -> str:
    """Return the canonical name. Raises ValueError or TypeError for what is not a device."""
    if isinstance(device, DeviceSpec):
        return device.to_string()
    if not isinstance(device, str):
        raise TypeError(f"a device is a name such as '/job:ps' or a DeviceSpec; got {device!r}")
    return merge_device_names("", device)
