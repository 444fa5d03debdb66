"""Swapping a program's larger nests for machine code, while it may be running."""

import ctypes
from collections.abc import Sequence
from typing import Any

from graphspan.worker.executor import llvm_nest, tiles
from graphspan.worker.executor.nests import Nest
from graphspan.worker.executor.program import Program
from graphspan.worker.fusion import machine_code
from graphspan.worker.fusion.warm_up import Candidate

# What machine code saves on each step, for each element, and for each row or tile.
_ELEMENT_S, _CALL_S = 1e-10, 1e-8
# A nest is worth compiling if it saves this much, and this share of what the best one does.
_MIN_GAIN_S, _MIN_SHARE = 1e-7, 0.01
# Compiling a step takes about as long as writing the text for so many nodes of a group.
_NODES_FOR_A_STEP = 30


def candidate_for(program: Program) -> Candidate[list[Any]]:
    """Its `loop` is the machine code, which must be kept for as long as the program runs."""
    stages = {
        start: llvm_nest.stages_of(nest, tiles.calls_of(nest, program.memory.slot_of))
        for start, nest in program.nests.items()
    }
    gains = {start: _gain_s(program.nests[start], own) for start, own in stages.items()}
    least = max(_MIN_GAIN_S, _MIN_SHARE * max(gains.values(), default=0))
    chosen = [start for start, gain in gains.items() if gain > least]
    streamed = program.streamed

    def build() -> list[Any]:
        sources = [llvm_nest.source_of(program.nests[own], stages[own], streamed) for own in chosen]
        functions = [*map(machine_code.compiled, sources)]
        for start, function in zip(chosen, functions, strict=True):
            program.words[start] = ctypes.cast(function, ctypes.c_void_p).value or 0
        return functions

    steps = sum(len(program.nests[start].steps) for start in chosen)
    return Candidate(None, build, steps * _NODES_FOR_A_STEP, sum(gains[own] for own in chosen))


def _gain_s(nest: Nest, stages: Sequence[llvm_nest.Stage]) -> float:
    saved = sum(len(calls) - (len(stages) > 1) for is_fused, calls in stages if is_fused)
    return saved * nest.size * (_ELEMENT_S + _CALL_S / nest.shape[tiles.tile_axis(nest)])
