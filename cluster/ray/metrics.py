"""Handing a process's readings to Ray, which serves them to Prometheus on that node."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ray.util.metrics import Counter, Gauge, Histogram

from graphspan.protocol.events import Reading

INTERVAL_S = 2.0
# From 50 microseconds to 500 seconds.
_BOUNDS_S = [float(f"{digit}e{power}") for power in range(-5, 3) for digit in (1, 2, 5)][2:]


class _Metric(NamedTuple):
    kind: type
    description: str
    # Each has as many values as the cluster has tasks or devices, or as there are kinds of error.
    labels: tuple[str, ...] = ()


_METRICS = {
    "steps": _Metric(Counter, "Steps that succeeded."),
    "step_errors": _Metric(Counter, "Steps that failed.", ("error",)),
    "step_seconds": _Metric(Histogram, "How long a sample of the successful steps took."),
    "sent_bytes": _Metric(Counter, "Bytes sent between processes.", ("source", "target")),
    "memory_bytes": _Metric(Gauge, "Memory in use on a device.", ("device",)),
    "task_up": _Metric(Gauge, "Whether the task is connected to the master.", ("task",)),
    "task_restarts": _Metric(Gauge, "How often the task has got a new process.", ("task",)),
    "master_restarts": _Metric(Counter, "How often the master has got a new process."),
    "sessions": _Metric(Gauge, "Open sessions."),
}


class Publisher:
    """One process's."""

    def __init__(self, cluster: str) -> None:
        """`cluster` tells its metrics from those of other clusters on the same Ray."""
        self._cluster = cluster
        self._made: dict[str, Any] = {}
        self._totals: dict[tuple[str, tuple[str, ...]], float] = {}

    def follow(self, read: Callable[[], Iterable[Reading]]) -> None:
        """Publish what `read` returns, on a thread, for as long as the process lives."""

        def run() -> None:
            while True:
                time.sleep(INTERVAL_S)
                self.publish(read())

        threading.Thread(target=run, name="graphspan-metrics", daemon=True).start()

    def publish(self, readings: Iterable[Reading]) -> None:
        """Record each with Ray."""
        for name, value, labels in readings:
            metric, made = _METRICS[name], self._made.get(name) or self._make(name)
            tags = {"cluster": self._cluster, **dict(zip(metric.labels, labels, strict=True))}
            if metric.kind is Gauge:
                made.set(float(value), tags)
            elif metric.kind is Histogram:
                made.observe(value, tags)
            else:
                before, self._totals[name, labels] = self._totals.get((name, labels), 0), value
                # A total falls when a new link takes the place of a lost one.
                if growth := value - before if value >= before else value:
                    made.inc(growth, tags)

    def _make(self, name: str) -> Any:
        kind, description, labels = _METRICS[name]
        bounds = {"boundaries": _BOUNDS_S} if kind is Histogram else {}
        self._made[name] = kind(
            f"graphspan_{name}", description, tag_keys=("cluster", *labels), **bounds
        )
        return self._made[name]
