"""How traces and reports name devices, and the order in which they list them."""

import re
from collections.abc import Iterable, Sequence

from graphspan.tracing.records import CLIENT, MASTER

_FULL_NAME = re.compile(r"/job:([^/]+)(?:/replica:\d+)?/task:(\d+)/device:(.+)")


def short_name(device: str) -> str:
    """Such as "worker:1 CPU:0". Anything but a full device name stays as it is."""
    parts = _FULL_NAME.fullmatch(device)
    return "{}:{} {}".format(*parts.groups()) if parts else device


def short_names(devices: Sequence[str]) -> str:
    """Up to four devices by name; of more, the first and the last."""
    if len(devices) <= 4:
        return ", ".join(map(short_name, devices))
    return f"{len(devices):,} devices, from {short_name(devices[0])} to {short_name(devices[-1])}"


def in_order(names: Iterable[str]) -> list[str]:
    """Each task or device once: the client, the master, then task 2 before task 10."""

    def rank(name: str) -> tuple[bool, str, str]:
        padded = re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)
        return name not in (CLIENT, MASTER), padded, name

    return sorted(set(names), key=rank)
