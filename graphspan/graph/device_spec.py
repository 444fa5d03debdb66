"""Full and partial device names."""

import dataclasses
import functools
import re
from typing import Any

_PART = re.compile(
    r"job:(?P<job>[A-Za-z][\w-]*|\*)"
    r"|replica:(?P<replica>\d+|\*)"
    r"|task:(?P<task>\d+|\*)"
    r"|(?:device:|(?=(?i:cpu|gpu)(?::|$)))"
    r"(?P<device_type>[A-Za-z]\w*)(?::(?P<device_index>\d+|\*))?"
)


@dataclasses.dataclass(frozen=True)
class DeviceSpec:
    """A device name, `/job:ps/replica:0/task:3/device:GPU:1`, in which any field may be open."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    device_type: str | None = None
    device_index: int | None = None

    def __post_init__(self) -> None:
        if self.device_type in ("cpu", "gpu"):
            object.__setattr__(self, "device_type", self.device_type.upper())
        for name in ("replica", "task", "device_index"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, int(getattr(self, name)))

    @classmethod
    def from_string(cls, spec: str) -> "DeviceSpec":
        """Parse a name. `/cpu:0` and `/gpu:0` are short for `/device:...`. Raises ValueError."""
        return object.__new__(cls).parse_from_string(spec)

    def parse_from_string(self, spec: str) -> "DeviceSpec":
        """Replace every field with that of the name, and return this spec. Raises ValueError."""
        vars(self).update(vars(_parse(spec)))
        return self

    def to_string(self) -> str:
        """The canonical name, with the open fields left out."""
        fields = {"job": self.job, "replica": self.replica, "task": self.task}
        text = "".join(f"/{name}:{value}" for name, value in fields.items() if value is not None)
        if self.device_type is not None:
            index = "*" if self.device_index is None else self.device_index
            text += f"/device:{self.device_type}:{index}"
        return text

    def make_merged_spec(self, dev: "DeviceSpec") -> "DeviceSpec":
        """This spec, overridden by each field that `dev` sets."""
        return self.replace(**{k: v for k, v in vars(dev).items() if v is not None})

    def replace(self, **kwargs: Any) -> "DeviceSpec":
        """This spec with the given fields changed."""
        return dataclasses.replace(self, **kwargs)


@functools.lru_cache(maxsize=4096)
def _parse(spec: str) -> DeviceSpec:
    fields: dict[str, Any] = {}
    for part in filter(None, spec.split("/")):
        match = _PART.fullmatch(part)
        if match is None:
            raise ValueError(
                f"cannot read {part!r} in the device name {spec!r}; "
                "a full name looks like /job:worker/replica:0/task:1/device:CPU:0"
            )
        if match["device_type"] and "device_type" in fields:
            raise ValueError(f"the device name {spec!r} has more than one device type")
        fields |= {k: v for k, v in match.groupdict().items() if v not in (None, "*")}
        if match["device_type"] and not part.startswith("device:"):
            fields["device_type"] = match["device_type"].upper()
    return DeviceSpec(**fields)


@functools.lru_cache(maxsize=4096)
def merge_device_names(outer: str, inner: str) -> str:
    """Return the canonical name that has `inner`'s fields, and `outer`'s where those are open."""
    return _parse(outer).make_merged_spec(_parse(inner)).to_string()
