"""Matching partial device names against the devices that exist."""

from collections.abc import Sequence

from graphspan.graph.device_spec import DeviceSpec
from graphspan.protocol.settings import task_of


def matches(request: DeviceSpec, device: DeviceSpec) -> bool:
    """Whether `device` has every field that `request` sets."""
    return all(value in (None, getattr(device, name)) for name, value in vars(request).items())


def without_device(request: DeviceSpec) -> DeviceSpec:
    """The part of a request that names a task."""
    return request.replace(device_type=None, device_index=None)


class DeviceSet:
    """The devices that a session can use."""

    def __init__(
        self, names: Sequence[str], default_task: str, filters: Sequence[str] = ()
    ) -> None:
        """With `filters`, only the default task's devices and those that match one remain."""
        self._default_task, self._filters = default_task, filters
        self.choose_from(names)

    def choose_from(self, names: Sequence[str]) -> None:
        """Start again from these devices, which a resized cluster has."""
        default_task, filters = self._default_task, self._filters
        wanted = [DeviceSpec.from_string(name) for name in (*filters, default_task) if filters]
        specs = {name: DeviceSpec.from_string(name) for name in names}
        self.names = [
            name for name in names if not wanted or any(matches(w, specs[name]) for w in wanted)
        ]
        self._default = DeviceSpec.from_string(default_task)
        self._has_localhost = any(spec.job == "localhost" for spec in specs.values())
        tasks = {task: index for index, task in enumerate(dict.fromkeys(map(task_of, names)))}

        def preference(name: str) -> tuple[bool, bool, int, bool]:
            task, spec = task_of(name), specs[name]
            return (
                task != default_task,
                spec.job != self._default.job,
                tasks[task],
                spec.device_type == "CPU",
            )

        self._preferred = [(name, specs[name]) for name in sorted(self.names, key=preference)]

    @property
    def preferred(self) -> list[str]:
        """The names, from the default task outwards."""
        return [name for name, _ in self._preferred]

    def allows(self, request: str, device: str) -> bool:
        """Whether the session has `device`, and it is one that `request` asks for."""
        return device in self.names and matches(self.parse(request), DeviceSpec.from_string(device))

    def parse(self, request: str) -> DeviceSpec:
        """The device names of an in-process session mean the default task of a cluster."""
        spec = DeviceSpec.from_string(request)
        if spec.job == "localhost" and spec.task in (None, 0) and not self._has_localhost:
            return spec.make_merged_spec(self._default)
        return spec

    def best(self, request: DeviceSpec, cpu_only: bool = False) -> str | None:
        """The matching device nearest the default task, and a GPU before a CPU on one task."""
        for name, spec in self._preferred:
            if matches(request, spec) and (spec.device_type == "CPU" or not cpu_only):
                return name
        return None

    def __str__(self) -> str:
        by_task: dict[str, list[str]] = {}
        for name in self.names:
            by_task.setdefault(task_of(name), []).append(name.rpartition("/device:")[2])
        return "; ".join(f"{task}: {', '.join(own)}" for task, own in by_task.items())
