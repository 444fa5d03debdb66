"""Whether some variables can each be given a memory, so that none holds too much."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphspan.placement.model.hardware import Memory


class Load(NamedTuple):
    """A variable with its slots. It goes whole to one of `memories`, or `in_parts` to all."""

    nbytes: int
    # Its gradient, which a memory needs room for one at a time.
    operand_bytes: int
    memories: Sequence[int]
    in_parts: bool = False


def can_pack(loads: Sequence[Load], memories: Sequence[Memory]) -> bool:
    """It tries the largest first, into the fullest memory and into the emptiest. So it can miss."""
    ordered = sorted(loads, key=lambda own: (_has_choice(own), -own.nbytes))
    return any(_packs(ordered, memories, tightly) for tightly in (True, False))


def _has_choice(load: Load) -> bool:
    return len(load.memories) > 1 and not load.in_parts


def _packs(loads: Sequence[Load], memories: Sequence[Memory], tightly: bool) -> bool:
    free = [memory.limit or math.inf for memory in memories]
    operands = [0.0] * len(memories)
    for load in loads:
        count = len(load.memories) if load.in_parts else 1
        nbytes, operand = load.nbytes / count, load.operand_bytes / count
        spare = {m: free[m] - nbytes - max(operands[m], operand) for m in load.memories}
        roomy = sorted((m for m in spare if spare[m] >= 0), key=spare.__getitem__)
        if len(roomy) < count:
            return False
        for memory in roomy[:count] if tightly else roomy[-count:]:
            free[memory] -= nbytes
            operands[memory] = max(operands[memory], operand)
    return True
