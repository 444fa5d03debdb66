"""NumPy's functions that reduce, sort, count or interpolate."""

__all__: list[str] = []
