"""The hardware and the versions that a run's figures belong to."""

import os
import platform
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import psutil


def cores() -> int:
    """Return the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def hardware() -> dict[str, str]:
    return {
        "processor": _processor(),
        "cores": str(cores()),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "load before the run": f"{psutil.getloadavg()[0]:.2f}",
    }


def versions(packages: Iterable[str]) -> dict[str, str]:
    """Return the versions of Python, NumPy and `packages`. Imports no peer."""
    return {"python": platform.python_version()} | {
        package: _version(package) for package in ("numpy", *packages)
    }


def _version(package: str) -> str:
    if package == "graphspan":  # It runs from this checkout, whatever is installed.
        from graphspan._version import VERSION

        return VERSION
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        key, _, value = line.partition(":")
        if key.strip() == "model name":
            return value.strip()
    return platform.processor() or "unknown"
