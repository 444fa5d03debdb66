"""`numpy.linalg`, and the Array API's, for Arrays."""

__all__: list[str] = []
