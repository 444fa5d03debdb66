"""The systems under test. Each has a module here, which only its own trials import.

A module provides `start(workload, scratch)`: a context manager that starts one ps and two workers,
each in a process of its own, and yields a `Program`. The folder `scratch` is removed afterwards.
"""

import importlib
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads import Program, Workload

GRAPHSPAN = "graphspan"


@dataclass(frozen=True)
class System:
    label: str
    module: str
    packages: tuple[str, ...]
    """The distributions whose versions the report lists."""
    starts_ray: bool = False
    """Whether the trial calls `ray.init` itself, and so needs the quiet environment."""
    teardown_s: float = 0.0
    """How long it may take to clean up after itself, before its processes are killed."""
    tunes_malloc: bool = True
    """Whether glibc is told to keep freed memory. graphspan always runs as a user gets it."""

    def start(self, workload: Workload, scratch: Path) -> AbstractContextManager[Program]:
        module = importlib.import_module(f"{__name__}.{self.module}")
        started: AbstractContextManager[Program] = module.start(workload, scratch)
        return started


SYSTEMS = {
    GRAPHSPAN: System("graphspan", "graphspan", ("graphspan",), teardown_s=15, tunes_malloc=False),
    "tensorflow": System("TensorFlow", "tensorflow", ("tensorflow",)),
    "ray-compiled": System("Ray Compiled Graph", "ray_compiled", ("ray",), starts_ray=True),
    "ray-actors": System("Ray actors", "ray_actors", ("ray",), starts_ray=True),
    "dask": System("Dask", "dask", ("dask", "distributed"), teardown_s=5),
    # With glibc's default settings, which suit some of its workloads better.
    "tensorflow-stock": System(
        "TensorFlow, stock", "tensorflow", ("tensorflow",), tunes_malloc=False
    ),
}
