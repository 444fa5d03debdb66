"""Option classes that check each value as it is set."""

import copy
import dataclasses
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from graphspan.graph.device_spec import DeviceSpec

# Returns the value to store, or raises TypeError or ValueError.
Check = Callable[[Any], Any]


class Options:
    """Subclasses are dataclasses whose fields come from `option`."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __setattr__(self, name: str, value: Any) -> None:
        fields, owner = self.__dataclass_fields__, type(self).__name__
        if name not in fields or not fields[name].metadata:  # A ClassVar is listed, but has none.
            raise AttributeError(_no_such_field(type(self), name))
        if value is None:  # As with TensorFlow's protos, None leaves the default.
            value = copy.deepcopy(fields[name].metadata["default"])
        try:
            super().__setattr__(name, fields[name].metadata["check"](value))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{owner}.{name} cannot be {value!r}: {error}") from None
        vars(self).pop("_untouched", None)

    def HasField(self, field_name: str) -> bool:
        """Whether the nested options of this name were given, or any of their fields set."""
        value = vars(self).get(field_name)
        if not isinstance(value, Options):
            raise ValueError(f"{type(self).__name__} has no nested options named {field_name!r}")
        inner = [name for name, item in vars(value).items() if isinstance(item, Options)]
        return "_untouched" not in vars(value) or any(map(value.HasField, inner))

    def CopyFrom(self, other: Self) -> None:
        """Take every field's value from `other`."""
        for name in _fields(type(self)):
            setattr(self, name, copy.deepcopy(getattr(other, name)))


def _fields(kind: type[Options]) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def _no_such_field(kind: type[Options], name: str) -> str:
    return f"{kind.__name__} has no field {name!r}; it has {', '.join(_fields(kind))}"


def option(default: Any, check: Check) -> Any:
    """A dataclass field. Each instance gets its own copy of the default."""
    return dataclasses.field(
        default_factory=lambda: copy.deepcopy(default),
        metadata={"check": check, "default": default},
    )


def nested(kind: type[Options]) -> Any:
    """A field that holds other options, and takes a dict too. They are copied, as a proto's are."""

    def check(value: Any) -> Options:
        if isinstance(value, Mapping):
            for name in value:
                if name not in _fields(kind):
                    raise ValueError(_no_such_field(kind, name))
            return kind(**value)
        if not isinstance(value, kind):
            raise TypeError(f"it must be a {kind.__name__}, or a dict of its fields")
        return copy.deepcopy(value)

    default = kind()
    vars(default)["_untouched"] = True
    return option(default, check)


def flag(value: Any) -> bool:
    """True or False."""
    if value not in (True, False):
        raise TypeError("it must be True or False")
    return bool(value)


def count(value: Any) -> int:
    """An integer from 0 up."""
    if operator.index(value) < 0:
        raise ValueError("it must be 0 or more")
    return operator.index(value)


def amount(value: Any) -> float:
    """A real number from 0 up."""
    if not value >= 0:
        raise ValueError("it must be 0 or more")
    return float(value)


def text(value: Any) -> str:
    """A string."""
    if not isinstance(value, str):
        raise TypeError("it must be a string")
    return value


def enum(**numbers: int) -> Check:
    """One of a few numbers, each of which may be given by its name."""

    def check(value: Any) -> int:
        for name, number in numbers.items():
            if value in (name, number):
                return number
        choices = (f"{name!r} ({number})" for name, number in numbers.items())
        raise ValueError(f"it must be one of {', '.join(choices)}")

    return check


def one_of(*choices: Any) -> Check:
    """One of a few values."""

    def check(value: Any) -> Any:
        if value not in choices:
            raise ValueError(f"it must be one of {', '.join(map(repr, choices))}")
        return value

    return check


def device_names(value: Any) -> list[str]:
    """A list of full or partial device names."""
    if isinstance(value, str):
        raise TypeError("it must be a list of device names")
    names = list(value)
    for name in names:
        DeviceSpec.from_string(name)
    return names


def device_counts(value: Any) -> dict[str, int]:
    """A number of devices for each type."""
    return {one_of("CPU", "GPU")(kind): count(number) for kind, number in dict(value).items()}
