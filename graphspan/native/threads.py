"""How many threads a native kernel may use."""

import functools
from collections.abc import Callable


def kernel_threads() -> int:
    """A task sets its BLAS to the threads that its kernels may use, and so does a session."""
    return _counter()()


@functools.cache
def _counter() -> Callable[[], int]:
    """Finding NumPy's BLAS takes milliseconds, but asking it takes less than a microsecond."""
    import numpy  # noqa: F401
    import threadpoolctl

    found = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    counters = [own.get_num_threads for own in found]
    if len(counters) == 1:
        return counters[0]  # type: ignore[no-any-return]
    return lambda: min([count() for count in counters], default=1)
