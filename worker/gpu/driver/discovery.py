"""Finding this host's GPUs without making a CUDA context."""

import ctypes
import os

_NVML_OK = 0
_UUID_BYTES = 96


def count_visible_gpus() -> int:
    """How many GPUs CUDA would show this process."""
    uuids = installed_gpus()
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES")
    if wanted is None:
        return len(uuids)
    if wanted.lstrip().startswith("MIG-"):
        # A slice of a card has a UUID of its own, and a process can count on only one slice.
        return min(1, len(uuids))
    shown: set[int] = set()
    # As in CUDA, the list ends at the first entry that names no GPU.
    for entry in map(str.strip, wanted.split(",")):
        matching = [
            index
            for index, uuid in enumerate(uuids)
            if entry == str(index) or (entry.startswith("GPU-") and uuid.startswith(entry))
        ]
        if len(matching) != 1:
            break
        shown.update(matching)
    return len(shown)


def installed_gpus() -> list[str]:
    """The UUID of each NVIDIA GPU, from the driver's management library."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return []
    if nvml.nvmlInit_v2() != _NVML_OK:
        return []
    try:
        count, handle, uuids = ctypes.c_uint(), ctypes.c_void_p(), []
        nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        for index in range(count.value):
            uuid = ctypes.create_string_buffer(_UUID_BYTES)
            if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)) == _NVML_OK:
                nvml.nvmlDeviceGetUUID(handle, uuid, _UUID_BYTES)
                uuids.append(uuid.value.decode())
        return uuids
    finally:
        nvml.nvmlShutdown()
