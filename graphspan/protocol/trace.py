"""What a task measures in a traced step. Times are seconds on its own `time.perf_counter`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

# (node id, when it began to run, when it ended, (shape, bytes) of each tensor, new bytes).
# The tensors are its outputs, or for a Send or Fetch its input. Any time between the end of the
# previous stamp and the beginning of this one was spent waiting for the device's thread.
Stamp = tuple[int, float, float, Any, int]


class DeviceTrace(NamedTuple):
    """One partition. Of consecutive Send and Fetch nodes of a tensor, the first stands for all."""

    stamps: list[Stamp]
    # (time, change in the bytes of live tensors)
    memory: list[tuple[float, int]]
    # (node id, seconds) of what ran after there was no room for more stamps.
    unrecorded: list[tuple[int, float]]


class TaskTrace(NamedTuple):
    """It goes back as one more array, after the task's fetches."""

    started: float
    ended: float
    devices: list[DeviceTrace]
    # (edge, time) of each tensor that came in, by edge and then by iteration.
    arrivals: list[tuple[int, float]]
    # How this task reaches each device that it sends to.
    transports: dict[str, str]

    def encode(self) -> NDArray[np.uint8]:
        """The bytes, as a tensor."""
        return np.frombuffer(msgpack.packb(self), np.uint8)

    @classmethod
    def decode(cls, data: NDArray[np.uint8]) -> "TaskTrace":
        """The reverse of `encode`."""
        started, ended, devices, *rest = msgpack.unpackb(data.data, use_list=False)
        return cls(started, ended, [DeviceTrace(*device) for device in devices], *rest)


class MasterTimes(NamedTuple):
    """On the master's `time.perf_counter`. `reported` has a time for each task."""

    received: float
    reported: Mapping[str, float]
    replied: float


def estimate_offset(samples: list[tuple[float, float, float]]) -> float:
    """What to add to another clock's time to get ours, to within half the best round trip.

    Each sample is our time of asking, their time, and our time of the answer.
    """
    asked, theirs, answered = min(samples, key=lambda sample: sample[2] - sample[0])
    return (asked + answered) / 2 - theirs


CLOCK_SAMPLES = 4
