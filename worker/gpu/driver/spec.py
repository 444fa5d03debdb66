"""Describing the logical GPUs of a process."""

import math
import numbers
from collections.abc import Sequence
from typing import NamedTuple

BYTES_PER_MB = 1 << 20


class GpuSpec(NamedTuple):
    """One logical GPU."""

    # Which of the GPUs that CUDA shows the process.
    ordinal: int
    # In bytes.
    memory_limit: int | None = None
    # The share of the card's memory that it may use, if it has no limit in bytes.
    memory_fraction: float = 1.0


def task_gpus(gpus: float, memory_limits: Sequence[float] | None) -> list[GpuSpec]:
    """`GPU:0`, `GPU:1`, ... of a task that holds `gpus` cards. Raises TypeError or ValueError.

    Each card is split into one part for each limit.
    """
    if not _is_number(gpus):
        raise TypeError(f"an action's gpus must be a number; got {gpus!r}")
    if not 0 <= gpus < math.inf or (gpus > 1 and gpus % 1):
        raise ValueError(
            f"an action's gpus must be a whole number or a fraction of one; got {gpus}"
        )
    if memory_limits is None or memory_limits == ():
        return [GpuSpec(card, None, min(1.0, float(gpus))) for card in range(math.ceil(gpus))]
    if not isinstance(memory_limits, Sequence) or not all(map(_is_number, memory_limits)):
        raise TypeError(f"gpu_memory_limits must be a list of bytes; got {memory_limits!r}")
    if not memory_limits or not all(BYTES_PER_MB <= limit < math.inf for limit in memory_limits):
        raise ValueError(
            f"gpu_memory_limits are in bytes, and each must be 1 MiB or more; got {memory_limits}"
        )
    if not gpus:
        raise ValueError("gpu_memory_limits splits an action's GPUs, and it has none; set gpus=1")
    return [GpuSpec(card, int(size)) for card in range(math.ceil(gpus)) for size in memory_limits]


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
