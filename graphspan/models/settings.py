"""A model's JSON files, read one key at a time, so that a key which nothing read can be refused."""

import json
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any


def read_json(path: Path) -> dict[str, Any]:
    """The JSON object in a file. Raises ValueError if it holds anything else."""
    try:
        value = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{path} must hold a JSON object")
    return value


def is_integer(value: object, minimum: int) -> bool:
    """JSON's true and false are no integers, though Python's are."""
    return type(value) is int and value >= minimum


def is_positive(value: Any) -> bool:
    """Whether this is a finite number above 0."""
    return type(value) in (int, float) and 0 < value < math.inf


class Settings:
    """The keys of one JSON object. A null counts as absent. Every error names the file and key."""

    def __init__(self, path: Path, values: dict[str, Any], prefix: str = "") -> None:
        self._path, self._values, self._prefix = path, values, prefix
        self._read: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return self._values.get(key) is not None

    def is_null(self, key: str) -> bool:
        """For the few keys whose null does not mean the default."""
        return key in self._values and key not in self

    def refusal(self, key: str, reason: str) -> ValueError:
        """The error for this key's value."""
        value = json.dumps(self._values[key]) if key in self._values else "missing"
        value = value if len(value) <= 80 else f"{value[:79]}…"
        return ValueError(f"{self._path}: '{self._prefix}{key}' is {value}, but {reason}")

    def get(self, key: str, valid: Callable[[Any], bool], wanted: str, default: Any = None) -> Any:
        """The value, which `wanted` describes. Without a default, the key must be there."""
        self._read.add(key)
        if key not in self and default is not None:
            return default
        if key not in self or not valid(self._values[key]):
            raise self.refusal(key, f"it must be {wanted}")
        return self._values[key]

    def integer(self, key: str, default: int | None = None, minimum: int = 1) -> int:
        """A whole number."""
        wanted = f"an integer of at least {minimum}"
        return int(self.get(key, lambda value: is_integer(value, minimum), wanted, default))

    def number(self, key: str, default: float | None = None) -> float:
        """A number above 0."""
        return float(self.get(key, is_positive, "a number above 0", default))

    def flag(self, key: str, default: bool = False) -> bool:
        """True or false."""
        return bool(self.get(key, lambda value: type(value) is bool, "true or false", default))

    def choice(self, key: str, supported: Iterable[Any], default: Any = None) -> Any:
        """One of a few values."""
        values = list(supported)
        wanted = " or ".join(map(json.dumps, values)) + "; nothing else is supported"
        return self.get(key, values.__contains__, wanted, default)

    def section(self, key: str) -> "Settings":
        """An object inside this one, which is empty if the key is absent."""
        values = self.get(key, lambda value: isinstance(value, dict), "an object", {})
        return Settings(self._path, values, f"{self._prefix}{key}.")

    def refuse_unread(self, reason: str, harmless: Callable[[str], bool] | None = None) -> None:
        """Raise for the first key that has a value and was not read."""
        for key in self._values:
            if key in self and key not in self._read and not (harmless and harmless(key)):
                raise self.refusal(key, reason)
