"""Devices and links, as placement sees them: speeds, memories and transfer times."""

import collections
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.op import Cost
from graphspan.protocol.placement import TaskTraits
from graphspan.protocol.settings import task_of

# From the client to the tasks and back, and the rate at which feeds and fetches travel.
STEP_S = 1.2e-4
CLIENT_BYTES_PER_S = 4e9
# Rounding float32 to bfloat16, or widening it again.
_NARROW_BYTES_PER_S = 5e9


class Kind(NamedTuple):
    """Devices of one kind take the same time for a node. `slowness` comes from measurements."""

    gpu: bool = False
    threads: int = 1
    slowness: float = 1.0

    def seconds(self, cost: Cost) -> float:
        """The static estimate. Only arithmetic gains from threads: the rest is NumPy's loops."""
        if self.gpu:
            return self.slowness * (8e-6 + cost.flops / 2e13 + cost.bytes_touched / 1e12)
        arithmetic = cost.flops / (6e10 * float(self.threads**0.9))
        return self.slowness * (1e-6 + arithmetic + cost.bytes_touched / 1.2e10)


class Link(NamedTuple):
    """The way from one device to another."""

    latency_s: float
    bytes_per_s: float
    # What each end's device spends on a message, and on each of its bytes.
    message_s: float
    end_s_per_byte: float
    # Float32 travels as bfloat16.
    narrows: bool = False
    # The receiver reads the sender's own buffer.
    lends: bool = False

    def cost(self, nbytes: int, narrowable: bool) -> tuple[float, float]:
        """The seconds that a tensor takes of each end's device, and of the link."""
        end_s = self.message_s
        if narrowable and self.narrows:
            end_s += nbytes / _NARROW_BYTES_PER_S
            nbytes //= 2
        return end_s + nbytes * self.end_s_per_byte, nbytes / self.bytes_per_s

    def delay_s(self, nbytes: int, narrowable: bool) -> float:
        """From a tensor being made until it can be used at the other end, if the link is free."""
        end_s, wire_s = self.cost(nbytes, narrowable)
        return self.latency_s + 2 * end_s + wire_s


_IN_PROCESS = Link(3e-5, 1e11, 5e-6, 0.0, lends=True)
_SHARED_MEMORY = Link(4e-5, 4e10, 1e-5, 4e-11, lends=True)
_LOOPBACK = Link(5e-5, 5e9, 1.5e-5, 1e-10)
NETWORK = Link(2e-4, 1.2e9, 1.5e-5, 1e-10)
_TO_GPU = Link(2e-5, 1.2e10, 1e-5, 0.0)


class MeasuredLink(NamedTuple):
    """The quickest and the fastest transfer. A rate of 0 means that all were too small to tell."""

    latency_s: float
    bytes_per_s: float


class Memory(NamedTuple):
    """What a limit applies to: a task, for all its CPU devices, or one GPU."""

    name: str
    limit: int | None


class Hardware:
    """Devices go by their index, and the earlier one is preferred."""

    def __init__(
        self,
        names: Sequence[str],
        traits: Mapping[str, TaskTraits],
        *,
        share_memory: bool = True,
        bfloat16: bool = False,
        on_demand: bool = False,
        slowness: Mapping[str, float] | None = None,
        measured: Mapping[tuple[str, str], MeasuredLink] | None = None,
    ) -> None:
        """With `on_demand`, a large tensor arrives when it is needed, and not when it is made."""
        self.names = list(names)
        self.index = {name: index for index, name in enumerate(names)}
        self.on_demand = on_demand
        self._tasks = [task_of(name) for name in names]
        own = [traits.get(task, TaskTraits()) for task in self._tasks]
        self.hosts = [task.host for task in own]
        self._gpu = [DeviceSpec.from_string(name).device_type != "CPU" for name in names]
        kinds: dict[Kind, int] = {}
        memories: dict[Memory, int] = {}
        self.kind_of, self.memory_of = [], []
        for name, task, gpu, given in zip(names, self._tasks, self._gpu, own, strict=True):
            kind = Kind(gpu, 1 if gpu else given.threads, (slowness or {}).get(name, 1.0))
            memory = Memory(task, given.memory_limit)
            if gpu:
                memory = Memory(name, dict(given.device_memory).get(name))
            self.kind_of.append(kinds.setdefault(kind, len(kinds)))
            self.memory_of.append(memories.setdefault(memory, len(memories)))
        self.kinds, self.memories = list(kinds), list(memories)
        self.limited = any(memory.limit is not None for memory in memories)
        self.links = self._links(share_memory, bfloat16, measured or {})

    def kind_named(self, device: str) -> Kind:
        """The kind of one of `names`."""
        return self.kinds[self.kind_of[self.index[device]]]

    def sort_of(self, device: int) -> tuple[int, int | None]:
        """Equal for devices with the same speed and the same limit on their memory."""
        return self.kind_of[device], self.memories[self.memory_of[device]].limit

    def _links(
        self, share_memory: bool, bfloat16: bool, measured: Mapping[tuple[str, str], MeasuredLink]
    ) -> list[list[Link]]:
        """A link that was not measured is taken to be like the others of its sort that were."""
        devices = range(len(self.names))
        usual = [[self._usual(a, b, share_memory, bfloat16) for b in devices] for a in devices]
        exact = {}
        samples = collections.defaultdict(list)
        for (source, target), found in measured.items():
            if source in self.index and target in self.index:
                a, b = self.index[source], self.index[target]
                exact[a, b] = _as_measured(usual[a][b], found)
                samples[usual[a][b]].append(exact[a, b])
        typical = {
            sort: sort._replace(
                latency_s=statistics.median(link.latency_s for link in links),
                bytes_per_s=statistics.median(link.bytes_per_s for link in links),
            )
            for sort, links in samples.items()
        }
        return [
            [exact.get((a, b)) or typical.get(link, link) for b, link in enumerate(row)]
            for a, row in enumerate(usual)
        ]

    def _usual(self, source: int, target: int, share_memory: bool, bfloat16: bool) -> Link:
        gpu = self._gpu[source] or self._gpu[target]
        if self._tasks[source] == self._tasks[target]:
            return _TO_GPU if gpu else _IN_PROCESS
        link = _SHARED_MEMORY if share_memory else _LOOPBACK
        if self.hosts[source] != self.hosts[target]:
            link = NETWORK
        if gpu:
            rate = 1 / (1 / link.bytes_per_s + 1 / _TO_GPU.bytes_per_s)
            link = link._replace(bytes_per_s=rate, lends=False)
        return link._replace(narrows=bfloat16)


def _as_measured(usual: Link, found: MeasuredLink) -> Link:
    latency_s = max(found.latency_s - 2 * usual.message_s, min(found.latency_s, usual.latency_s))
    return usual._replace(latency_s=latency_s, bytes_per_s=found.bytes_per_s or usual.bytes_per_s)
