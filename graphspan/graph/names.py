"""Valid and unique node names."""

import re

_TOP_LEVEL_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\\/>-]*")
_NESTED_NAME = re.compile(r"[A-Za-z0-9_.\\/>-]*")


def check_name(name: str, nested: bool) -> None:
    """Raise ValueError unless a node or scope, inside another scope or not, can have this name."""
    if not isinstance(name, str):
        raise TypeError(f"a name must be a string; got {name!r}")
    if not (_NESTED_NAME if nested else _TOP_LEVEL_NAME).fullmatch(name):
        raise ValueError(
            f"{name!r} is not a valid name: use letters, digits and _ . / -, "
            "and start with a letter or a digit"
        )


class NameTable:
    """The names in use in one graph. Names that differ only in case count as one."""

    def __init__(self) -> None:
        self._next_suffix: dict[str, int] = {}

    def unique(self, name: str, mark_as_used: bool = True) -> str:
        """Return `name`, or `name_1`, `name_2`, ... if it is taken."""
        key = name.lower()
        suffix = self._next_suffix.get(key, 0)
        if suffix:
            while f"{key}_{suffix}" in self._next_suffix:
                suffix += 1
            name = f"{name}_{suffix}"
        if mark_as_used:
            self._next_suffix[key] = suffix + 1
            self.reserve(name)
        return name

    def reserve(self, name: str) -> None:
        """Never hand out `name`."""
        self._next_suffix.setdefault(name.lower(), 1)
