"""Importing CuPy, and saying what to install if it cannot drive this host's GPUs."""

import ctypes
import importlib
from typing import Any

from graphspan import errors

# Older ones corrupt a sort that runs out of memory (14.0), lack `add.at` for int64 (14.0), or
# refuse an empty `bincount` (14.1).
OLDEST_CUPY = "14.2"
_OLDEST_CUDA, _NEWEST_CUDA = 12, 13


def load_cupy() -> Any:
    """Return a CuPy that can reach the driver and compile kernels.

    Raises FailedPreconditionError. It makes no CUDA context.
    """
    try:
        cupy = importlib.import_module("cupy")
        if _release(cupy.__version__) < _release(OLDEST_CUPY):
            raise RuntimeError(f"version {cupy.__version__} is older than {OLDEST_CUPY}")
        # A build for another CUDA imports well enough, and fails at one of these.
        cupy.cuda.runtime.getDeviceCount()
        cupy.cuda.nvrtc.getVersion()
    except Exception as error:
        raise _refusal(error) from None
    return cupy


def _release(version: str) -> list[int]:
    return [int(number) for number in version.split(".")[:2]]


def _refusal(error: Exception) -> errors.OpError:
    cuda = driver_cuda_version() or _OLDEST_CUDA
    build = min(max(cuda, _OLDEST_CUDA), _NEWEST_CUDA)
    extra = (
        f"pip install 'graphspan[cuda{build}]', "
        f"and also 'cupy-cuda{build}x[ctk]' unless the CUDA {build} toolkit is installed"
    )
    if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
        problem, fix = "is not installed", extra
    else:
        lines = [line.strip() for line in str(error).splitlines() if line.strip("= ")]
        problem = f"cannot use it ({lines[0] if lines else type(error).__name__})"
        fix = f"uninstall every cupy package, then {extra}"
    if cuda < _OLDEST_CUDA:
        fix = f"update the driver, which has CUDA {cuda}; then {fix}"
    return errors.FailedPreconditionError(
        message=f"this host has a GPU, but CuPy {problem}.", remedy=f"{fix}."
    )


def driver_cuda_version() -> int | None:
    """The newest major version of CUDA that the driver runs."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000 or None
