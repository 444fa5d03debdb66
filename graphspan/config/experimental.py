"""The older names that `tf.config.experimental` has for the functions of `config`."""

from graphspan.config.devices import (
    get_logical_device_configuration as get_virtual_device_configuration,
)
from graphspan.config.devices import (
    get_visible_devices,
    list_logical_devices,
    list_physical_devices,
    set_visible_devices,
)
from graphspan.config.devices import (
    set_logical_device_configuration as set_virtual_device_configuration,
)
from graphspan.config.runtime import LogicalDeviceConfiguration as VirtualDeviceConfiguration

__all__ = [
    "VirtualDeviceConfiguration",
    "get_virtual_device_configuration",
    "get_visible_devices",
    "list_logical_devices",
    "list_physical_devices",
    "set_virtual_device_configuration",
    "set_visible_devices",
]
