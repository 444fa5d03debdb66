"""The benchmarks: which workload runs on which peers, and the ratios that graphspan is held to."""

from dataclasses import dataclass

from benchmarks.systems import GRAPHSPAN
from benchmarks.workloads import Embed, Fetch, Move, Relay, Train, Workload


@dataclass(frozen=True)
class Benchmark:
    workload: Workload
    must_reach: float
    aim: float
    reference_peers: tuple[str, ...]
    """`must_reach` and `aim` are ratios to the fastest of these."""
    further_peers: tuple[str, ...] = ()
    """Shown with their own ratio, and not judged against."""
    shows_p99: bool = False

    @property
    def systems(self) -> tuple[str, ...]:
        return (GRAPHSPAN, *self.reference_peers, *self.further_peers)


_TENSORFLOW = ("tensorflow",)
_RAY = ("ray-compiled", "ray-actors")
_DASK = ("dask",)

_STOCK_TENSORFLOW = ("tensorflow-stock",)
_STOCK_RAY = ("ray-compiled-stock",)

SUITE = {
    "relay-2": Benchmark(
        Relay(hops=2), 3.5, 6, _TENSORFLOW + _RAY + _DASK, _STOCK_RAY, shows_p99=True
    ),
    "relay-32": Benchmark(
        Relay(hops=32), 6, 10, _TENSORFLOW + _RAY + _DASK, _STOCK_RAY, shows_p99=True
    ),
    "move": Benchmark(Move(), 3, 12, _TENSORFLOW + _RAY, _DASK),
    # On one host Ray always goes through shared memory, so it cannot express this one.
    "move-tcp": Benchmark(Move(transport="tcp"), 3, 4, _TENSORFLOW, _DASK + _STOCK_TENSORFLOW),
    "fetch": Benchmark(Fetch(), 6, 20, _TENSORFLOW, _RAY + _DASK + _STOCK_TENSORFLOW),
    "train": Benchmark(Train(), 1.5, 2.2, _TENSORFLOW, _RAY + _DASK + _STOCK_TENSORFLOW),
    "embed": Benchmark(Embed(), 4, 8, _TENSORFLOW, _STOCK_TENSORFLOW),
}
