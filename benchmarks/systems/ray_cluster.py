"""The private Ray, and the actors, that both Ray peers run on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray

from benchmarks.systems.numpy_task import NumpyTask
from benchmarks.workloads import WORKERS, Fetch, Move, Train, Workload

OBJECT_STORE_BYTES = 2**31


@contextmanager
def private_ray(scratch: Path) -> Iterator[None]:
    """Run a Ray with room for three actors."""
    if Path.home().parent != scratch:
        raise RuntimeError("Ray must start in the quiet environment: run `python -m benchmarks`.")
    ray.init(
        address="local",
        include_dashboard=False,
        num_cpus=1 + WORKERS,
        object_store_memory=OBJECT_STORE_BYTES,
        log_to_driver=False,
        _temp_dir=str(scratch),
    )
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def actors(workload: Workload, scratch: Path) -> Iterator[tuple[Any, list[Any]]]:
    """Yield the ps and the workers, with the workload's variables in place."""
    with private_ray(scratch):
        actor = ray.remote(num_cpus=1, enable_task_events=False)(NumpyTask)
        ps, *workers = tasks = [actor.remote() for _ in range(1 + WORKERS)]
        ray.get([task.read.remote() for task in tasks])
        if isinstance(workload, Move | Fetch):
            ray.get(workers[0].hold_large_value.remote())
        elif isinstance(workload, Train):
            ray.get(ps.hold_weights.remote(workload))
        yield ps, workers
