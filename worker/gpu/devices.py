"""The GPUs of one task."""

import collections
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from graphspan import errors
from graphspan.protocol.settings import device_name
from graphspan.worker.gpu.device import Gpu
from graphspan.worker.gpu.driver.loading import load_cupy
from graphspan.worker.gpu.driver.spec import GpuSpec

# In-process sessions share a logical GPU, so that its limit holds for all of them together.
_lock = threading.Lock()
_open: dict[tuple[str, GpuSpec], Gpu] = {}
_users: collections.Counter[tuple[str, GpuSpec]] = collections.Counter()


class Gpus:
    """The open GPUs of a task, by device name."""

    def __init__(self, task: str, specs: Sequence[GpuSpec]) -> None:
        """Raises FailedPreconditionError if one cannot be opened."""
        self._keys: list[tuple[str, GpuSpec]] = []
        self._by_name: dict[str, Gpu] = {}
        cupy = load_cupy() if specs else None
        for index, spec in enumerate(specs):
            name = device_name(task, "GPU", index)
            key = name, spec
            try:
                with _lock:
                    if key not in _open:
                        # On another thread, since the caller's own CUDA code must keep its card.
                        with ThreadPoolExecutor(1) as opener:
                            _open[key] = opener.submit(Gpu, cupy, spec).result()
                    _users[key] += 1
            except RuntimeError as error:
                self.close()
                raise errors.FailedPreconditionError(
                    message=f"cannot open {name}: {error}.",
                    remedy="see with nvidia-smi "
                    "whether the card is full or taken, or hide it with CUDA_VISIBLE_DEVICES.",
                ) from None
            self._keys.append(key)
            self._by_name[name] = _open[key]

    def get(self, device: str) -> Gpu | None:
        """The GPU of this name; None for a CPU."""
        return self._by_name.get(device)

    @property
    def memory_limits(self) -> tuple[tuple[str, int], ...]:
        """Each device's name, and the bytes that it may use."""
        return tuple((name, gpu.memory_limit) for name, gpu in self._by_name.items())

    def used_bytes(self) -> dict[str, int]:
        """What live arrays hold on each device, by its name."""
        return {name: gpu.used_bytes for name, gpu in self._by_name.items()}

    def trim(self) -> None:
        """Give idle memory back to the driver."""
        for gpu in self._by_name.values():
            gpu.trim()

    def close(self) -> None:
        """Let go of the devices."""
        with _lock:
            while self._keys:
                key = self._keys.pop()
                _users[key] -= 1
                if not _users[key]:
                    del _users[key]
                    _open.pop(key).close()
