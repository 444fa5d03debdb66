"""The cards' memory, which pools share with kernels' code and with libraries."""

import itertools

from support.fake_cupy import streams
from support.fake_cupy.streams import current

CARD_BYTES = 1 << 30

# The card and the size of each allocation, by its address.
allocations = {}
# A test sets these: what "kernel", "cublas" or "cufft" will take from the card at its next use.
needs = {}
# What those have taken. They never give it back.
taken = []

_addresses = itertools.count(1)
# CuPy's classes for these all derive from RuntimeError.
_FAILURES = {
    "kernel": "CUDA_ERROR_OUT_OF_MEMORY: out of memory",
    "cublas": "CUBLAS_STATUS_NOT_INITIALIZED",
    "cufft": "CUFFT_ALLOC_FAILED",
}


def used_bytes(device):
    return sum(size for own, size in allocations.copy().values() if own == device)


def mem_get_info():
    return CARD_BYTES - used_bytes(current.devices[-1]), CARD_BYTES


def malloc(size):
    if size > mem_get_info()[0]:
        raise streams.CUDARuntimeError(2)
    allocations[address := next(_addresses)] = current.devices[-1], size
    return address


def free(ptr):
    streams.destroy(allocations.pop(ptr)[0])


def use(library):
    """No pool hears of this, so none makes room."""
    if library in needs:
        if needs[library] > mem_get_info()[0]:
            raise RuntimeError(_FAILURES[library])
        taken.append(malloc(needs.pop(library)))


def reset_libraries():
    needs.clear()
    while taken:
        del allocations[taken.pop()]
