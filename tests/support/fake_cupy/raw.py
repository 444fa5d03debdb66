"""`RawKernel`, built for the host by g++. Each thread of a block is a coroutine."""

import ctypes
import pathlib
import re
import subprocess
import tempfile

import numpy as np
from support.fake_cupy import card
from support.fake_cupy.arrays import ndarray
from support.fake_cupy.streams import counts, current_stream

# Every source that was compiled, for tests to give to nvcc.
sources = []

_BEFORE = """
#include <math.h>
#include <ucontext.h>
#define __global__
#define __device__
#define __shared__ static
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
static ucontext_t scheduler, threads[1024];
static void __syncthreads() { swapcontext(&threads[threadIdx.x], &scheduler); }
"""
_AFTER = """
static void** arguments;
static unsigned running;
static char stacks[1024][1 << 15];
static void thread() { NAME(ARGUMENTS); running--; }
extern "C" void launch(unsigned blocks, unsigned size, void** given) {
  arguments = given, blockDim.x = size;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    for (unsigned t = 0; t < size; t++) {
      getcontext(&threads[t]);
      threads[t].uc_stack = {stacks[t], 0, sizeof stacks[t]};
      threads[t].uc_link = &scheduler;
      makecontext(&threads[t], thread, 0);
    }
    // Each round takes every thread to its next barrier.
    for (running = size; running == size;)
      for (threadIdx.x = 0; threadIdx.x < size; threadIdx.x++)
        swapcontext(&scheduler, &threads[threadIdx.x]);
  }
}
"""


class RawKernel:
    def __init__(self, code, name, options=()):
        assert type(options) is tuple
        self._code, self._name = code, name
        self._types = re.search(rf"void {name}\((.*?)\)", code)[1].split(", ")
        self._types = [p.rpartition(" ")[0].replace(" __restrict__", "") for p in self._types]
        self._real = np.dtype("f8" if "typedef double T" in code else "f4")

    def compile(self):
        card.use("kernel")
        arguments = ", ".join(f"*({kind}*)arguments[{n}]" for n, kind in enumerate(self._types))
        after = _AFTER.replace("NAME", self._name).replace("ARGUMENTS", arguments)
        with tempfile.TemporaryDirectory() as folder:
            library = pathlib.Path(folder, "kernel.so")
            command = ["g++", "-xc++", "-", "-shared", "-fPIC", "-ffp-contract=off", "-o", library]
            subprocess.run(command, input=_BEFORE + self._code + after, text=True, check=True)
            self._launch = ctypes.PyDLL(library).launch
        sources.append(self._code)

    def __call__(self, grid, block, args):
        """CUDA takes the bytes of each argument as they come, so here they have to fit."""
        assert type(grid) is type(block) is tuple and block[0] <= 1024
        values, reads, writes = [], [], []
        for kind, arg in zip(self._types, args, strict=True):
            assert arg.dtype == (np.uint32 if kind == "unsigned" else self._real)
            if kind.endswith("*"):
                assert isinstance(arg, ndarray) and arg.flags.c_contiguous
                (reads if kind.startswith("const") else writes).append(arg.data.mem.block)
            values.append(np.array(arg._host.ctypes.data if kind.endswith("*") else arg))
        counts["raw_launches"] += 1
        current_stream()._run(reads, writes)
        pointers = (ctypes.c_void_p * len(values))(*[value.ctypes.data for value in values])
        self._launch(*grid, *block, pointers)
