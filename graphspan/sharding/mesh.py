"""`Mesh` and `Sharding`: how the user says where a tensor's parts go."""

import itertools
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.types.spec import Shape, format_shape

# A `Sharding` as an op's attribute: the mesh's axes with their sizes, its devices, and the split.
Encoded = tuple[tuple[tuple[str, int], ...], tuple[str, ...], tuple[str | None, ...]]


class Mesh:
    """Devices in a grid whose axes have names, such as `Mesh({"data": 2, "model": 2})`.

    axes: the number of devices along each axis.
    devices: their names, with the last axis varying fastest. By default they are the first tasks of
        the job `worker`. A name that gives only a task means its GPU, or else its CPU.
    """

    def __init__(self, axes: Mapping[str, int], devices: Iterable[Any] | None = None) -> None:
        if not isinstance(axes, Mapping) or not axes:
            raise TypeError(f"a mesh needs a size for each axis, as in {{'rows': 2}}; got {axes!r}")
        self._axes = {name: _axis_size(name, size) for name, size in axes.items()}
        self._sizes = tuple(self._axes.values())
        count = math.prod(self._sizes)
        if devices is None:
            devices = [f"/job:worker/task:{index}" for index in range(count)]
        if isinstance(devices, str) or not isinstance(devices, Iterable):
            raise TypeError(f"devices must be a list of device names; got {devices!r}")
        self._devices = tuple(map(_device_name, devices))
        if len(self._devices) != count:
            raise ValueError(f"a mesh of {self._axes} needs {count} devices; got {self.size}")
        if len(set(self._devices)) < count:
            twice = next(name for name in self._devices if self._devices.count(name) > 1)
            raise ValueError(f"the mesh names {twice} twice; each place needs a device of its own")
        self._key = tuple(self._axes.items()), self._devices
        self._hash = hash(self._key)
        # Each device's index along each axis.
        self._places = list(itertools.product(*map(range, self._sizes)))

    @property
    def axes(self) -> dict[str, int]:
        """The number of devices along each axis."""
        return dict(self._axes)

    @property
    def devices(self) -> tuple[str, ...]:
        """The names of the devices."""
        return self._devices

    @property
    def size(self) -> int:
        """The number of devices."""
        return len(self._devices)

    def split(self, *axes: str | None) -> "Sharding":
        """Split a tensor's first axes over these axes of the mesh. None leaves an axis whole.

        The devices along a mesh axis that is not named hold copies. So `split()` is a whole copy on
        every device.
        """
        return Sharding(self, axes)

    def _neighbour(self, device: int, along: int, place: int) -> int:
        """The device that differs from `device` only in having this place along one axis."""
        return device + (place - self._places[device][along]) * math.prod(self._sizes[along + 1 :])

    def _line(self, device: int, along: int) -> list[int]:
        """The devices along one axis, through `device`."""
        return [self._neighbour(device, along, place) for place in range(self._sizes[along])]

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Mesh) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"Mesh({self._axes}, devices={list(self._devices)})"


def _axis_size(name: Any, size: Any) -> int:
    if not isinstance(name, str) or isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f"a mesh axis needs a name and an integer size; got {name!r}: {size!r}")
    if size < 1:
        raise ValueError(f"the mesh axis {name!r} needs at least one device; got {size}")
    return operator.index(size)


def _device_name(device: Any) -> str:
    name = device.to_string() if isinstance(device, DeviceSpec) else getattr(device, "name", device)
    if not isinstance(name, str) or not name:
        raise TypeError(f"a mesh needs device names, such as '/job:worker/task:0'; got {device!r}")
    return DeviceSpec.from_string(name).to_string()


class Sharding:
    """How a tensor lies on a mesh. `Mesh.split` makes one."""

    def __init__(self, mesh: Mesh, axes: Iterable[str | None]) -> None:
        self._mesh, self._given = mesh, tuple(axes)
        named = [name for name in self._given if name is not None]
        for name in named:
            if not isinstance(name, str) or name not in mesh._axes:
                raise ValueError(f"the mesh has no axis {name!r}; it has {list(mesh._axes)}")
            if named.count(name) > 1:
                raise ValueError(f"the mesh axis {name!r} can split only one axis of a tensor")
        self._axes = self._given[: self._given.index(named[-1]) + 1 if named else 0]

    @property
    def mesh(self) -> Mesh:
        """The devices."""
        return self._mesh

    @property
    def axes(self) -> tuple[str | None, ...]:
        """The mesh axis that splits each of the tensor's axes, up to the last that is split."""
        return self._axes

    def _check_fits(self, shape: Shape, name: str) -> None:
        if shape is not None and len(self._given) > len(shape):
            raise ValueError(
                f"{self} names {len(self._given)} axes, but {name!r} has the shape "
                f"{format_shape(shape)}; give split() at most one name for each axis"
            )

    def _encoded(self) -> Encoded:
        return *self._mesh._key, self._given

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sharding) and (self.mesh, self.axes) == (other.mesh, other.axes)

    def __hash__(self) -> int:
        return hash((self._mesh, self._axes))

    def __repr__(self) -> str:
        return f"Mesh({self._mesh._axes}).split({', '.join(map(repr, self._given))})"


def as_sharding(value: Any) -> Sharding:
    """Raises TypeError for anything else."""
    if not isinstance(value, Sharding):
        raise TypeError(f"expected a sharding, such as mesh.split('rows'); got {value!r}")
    return value


def decode_sharding(encoded: Encoded) -> Sharding:
    """Raises TypeError or ValueError."""
    axes, devices, split = encoded
    return Sharding(Mesh(dict(axes), devices), split)
