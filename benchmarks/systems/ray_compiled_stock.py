"""Ray Compiled Graph on the relays, with NumPy arrays passed as they are and not as raw bytes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ray.dag import InputNode

from benchmarks.systems import ray_cluster
from benchmarks.systems.ray_compiled import compile_graph
from benchmarks.workloads import WORKERS, Program, Relay, Workload


@contextmanager
def start(workload: Workload, scratch: Path) -> Iterator[Program]:
    assert isinstance(workload, Relay)
    with ray_cluster.actors(workload, scratch) as (_, workers):
        with InputNode() as node:
            for hop in range(workload.hops):
                node = workers[hop % WORKERS].tanh_of_array.bind(node)
        graph = compile_graph(node)
        yield Program(lambda value: graph.execute(value).get())
