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
        # A name is claimed in one `setdefault`, so that a signal handler cannot get the same one.
        self._claims: dict[str, object] = {}
        self._next_suffix: dict[str, int] = {}

    def unique(self, name: str, mark_as_used: bool = True) -> str:
        """Return `name`, or `name_1`, `name_2`, ... if it is taken."""
        key, claim = name.lower(), object()
        look_up = self._claims.setdefault if mark_as_used else self._claims.get
        suffix, free = self._next_suffix.get(key, 1), name
        while look_up(free.lower(), claim) is not claim:
            suffix, free = suffix + 1, f"{name}_{suffix}"
        if mark_as_used and suffix > 1:
            self._next_suffix[key] = suffix
        return free

    def reserve(self, name: str) -> None:
        """Never hand out `name`."""
        self._claims.setdefault(name.lower())
