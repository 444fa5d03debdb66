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
    memory_limit_mb: float | None = None
    # The share of the card's memory that it may use, if it has no limit in MB.
    memory_fraction: float = 1.0


def task_gpus(gpus: float, memory_limits_mb: Sequence[float] | None) -> list[GpuSpec]:
    """`GPU:0`, `GPU:1`, ... of a task that holds `gpus` cards. Raises TypeError or ValueError.

    Each card is split into one part for each limit.
    """
    if not _is_number(gpus):
        raise TypeError(f"a job's gpus must be a number; got {gpus!r}")
    if not 0 <= gpus < math.inf or (gpus > 1 and gpus % 1):
        raise ValueError(f"a job's gpus must be a whole number or a fraction of one; got {gpus}")
    if memory_limits_mb is None:
        return [GpuSpec(card, None, min(1.0, float(gpus))) for card in range(math.ceil(gpus))]
    if not isinstance(memory_limits_mb, Sequence) or not all(map(_is_number, memory_limits_mb)):
        raise TypeError(f"gpu_memory_limits must be a list of MB; got {memory_limits_mb!r}")
    if not memory_limits_mb or not all(0 < limit < math.inf for limit in memory_limits_mb):
        raise ValueError(
            f"gpu_memory_limits must be one or more positive numbers of MB; got {memory_limits_mb}"
        )
    if not gpus:
        raise ValueError("gpu_memory_limits splits a job's GPUs, and it has none; set gpus=1")
    return [GpuSpec(card, float(mb)) for card in range(math.ceil(gpus)) for mb in memory_limits_mb]


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
