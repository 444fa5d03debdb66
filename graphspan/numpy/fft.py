"""`numpy.fft` for Arrays."""

__all__: list[str] = []
