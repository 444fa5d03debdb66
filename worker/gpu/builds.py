"""Compiling CUDA source once it would have repaid that, while steps go on without it."""

import functools
import logging
from typing import Any

from graphspan.wire.loop.threads import WorkThread
from graphspan.worker.gpu.cuda_source import KERNEL_NAME
from graphspan.worker.gpu.driver.cards import on_card
from graphspan.worker.gpu.driver.memory import DeviceMemory

logger = logging.getLogger(__name__)

# About what NVRTC takes for one kernel. CuPy keeps the result on disk for later processes.
REPAYS_AFTER_S = 0.25
_MAX_BUILDS = 1024
# Contracting `a * b + c` would round, and overflow, otherwise than the separate kernels do.
OPTIONS = ("--fmad=false",)


class Builds:
    """The fused kernels of one GPU."""

    def __init__(self, cupy: Any, ordinal: int, memory: DeviceMemory) -> None:
        self._cupy = cupy
        self._ordinal = ordinal
        self._memory = memory
        self.thread = WorkThread("graphspan-nvrtc")
        # Groups with the same source share a build, and so repay it together.
        self.of = functools.lru_cache(_MAX_BUILDS)(functools.partial(Build, self))

    def compile(self, source: str) -> Any:
        """Return the kernel, or None if it does not compile, which only costs speed."""
        try:
            with on_card(self._cupy, self._ordinal):
                kernel = self._cupy.RawKernel(source, KERNEL_NAME, OPTIONS)
                try:
                    kernel.compile()
                except RuntimeError as error:
                    if not self._memory.recover(error):
                        raise
                    kernel.compile()
        except Exception as error:
            logger.warning("a group runs unfused, since its kernel did not compile: %s", error)
            return None
        return kernel

    def close(self) -> None:
        """End the thread after the builds that it has been given."""
        self.thread.stop()


class Build:
    """`kernel` is None until it has been compiled."""

    def __init__(self, builds: Builds, source: str) -> None:
        self.kernel: Any = None
        self._builds = builds
        self._source = source
        self._missed_s = 0.0
        self._started = False

    def miss(self, gain_s: float) -> None:
        """Note a run that the kernel would have made this much shorter."""
        self._missed_s += gain_s
        if self._missed_s >= REPAYS_AFTER_S and not self._started:
            self._started = True
            self._builds.thread.put(self._compile)

    def _compile(self) -> None:
        self.kernel = self._builds.compile(self._source)
