"""The benchmarks: which workload runs on which peers, and the ratios that graphspan is held to."""

from dataclasses import dataclass

from benchmarks.systems import GRAPHSPAN
from benchmarks.workloads import Embed, Fetch, Move, Relay, Train, Workload


@dataclass(frozen=True)
class Benchmark:
    workload: Workload
    peers: tuple[str, ...]
    must_reach: float | None = None
    aim: float | None = None
    """Both are ratios to the fastest peer."""
    shows_p99: bool = False

    @property
    def systems(self) -> tuple[str, ...]:
        return (GRAPHSPAN, *self.peers)


_TENSORFLOW = ("tensorflow", "tensorflow-stock")
_ALL = (*_TENSORFLOW, "ray-compiled", "ray-actors", "dask")

SUITE = {
    "relay-2": Benchmark(Relay(hops=2), _ALL, 2.5, 5, shows_p99=True),
    "relay-32": Benchmark(Relay(hops=32), _ALL, 8, 15, shows_p99=True),
    "move": Benchmark(Move(), _ALL),
    # On one host Ray always goes through shared memory, so it cannot express this one.
    "move-tcp": Benchmark(Move(transport="tcp"), (*_TENSORFLOW, "dask"), 1.3, 2),
    "fetch": Benchmark(Fetch(), _ALL, 1.5, 3),
    "train": Benchmark(Train(), _ALL, 1.3, 1.7),
    "embed": Benchmark(Embed(), _TENSORFLOW, 5, 12),
}
