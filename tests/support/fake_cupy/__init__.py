"""A stand-in for CuPy that computes with NumPy, and is at least as strict as the real thing.

It has only the names and keywords in `api.txt`, never mixes host and device arrays, wraps indices
that are out of range, and fails any access to memory that streams and events have not ordered.
Pools and libraries share each card, destructors call CUDA, and an older `__version__` has the
faults of that release.
"""

import types

import numpy as np
from support.fake_cupy import arrays, card, functions, memory, streams
from support.fake_cupy.arrays import ndarray
from support.fake_cupy.raw import RawKernel

__all__ = ["RawKernel", "cuda", "fft", "lib", "linalg", "ndarray", "random"]
__version__ = "14.3.0"

cuda = types.SimpleNamespace(
    Device=streams.Device,
    Event=streams.Event,
    Stream=streams.Stream,
    get_current_stream=streams.current_stream,
    get_elapsed_time=streams.get_elapsed_time,
    MemoryPointer=memory.MemoryPointer,
    UnownedMemory=memory.UnownedMemory,
    MemoryPool=memory.MemoryPool,
    alloc_pinned_memory=memory.alloc_pinned_memory,
    using_allocator=memory.using_allocator,
    memory=types.SimpleNamespace(OutOfMemoryError=memory.OutOfMemoryError),
    driver=types.SimpleNamespace(
        ctxGetCurrent=lambda: streams.current.context, ctxSetCurrent=streams.set_context
    ),
    nvrtc=types.SimpleNamespace(getVersion=lambda: (12, 9)),
    runtime=types.SimpleNamespace(
        CUDARuntimeError=streams.CUDARuntimeError,
        getDevice=lambda: streams.current.devices[-1],
        setDevice=streams.set_device,
        getDeviceCount=streams.device_count,
        hostRegister=memory.host_register,
        hostUnregister=memory.host_unregister,
        malloc=card.malloc,
        free=card.free,
        memGetInfo=card.mem_get_info,
    ),
)
fft = types.SimpleNamespace(**functions.namespace("fft.", np.fft))
fft.config = types.SimpleNamespace(get_plan_cache=functions.get_plan_cache)
linalg = types.SimpleNamespace(**functions.namespace("linalg.", np.linalg))
lib = types.SimpleNamespace(
    stride_tricks=types.SimpleNamespace(
        **functions.namespace("lib.stride_tricks.", np.lib.stride_tricks)
    )
)
random = types.SimpleNamespace(XORWOW=functions.XORWOW, Generator=functions.Generator)

_NAMES = functions.namespace("", np) | {"asnumpy": arrays.ndarray.get}
functions.add_methods()


def __getattr__(name):
    if name not in _NAMES:
        raise AttributeError(f"CuPy has no {name!r}")
    return _NAMES[name]
