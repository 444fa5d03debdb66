"""NumPy's products of arrays."""

__all__: list[str] = []
