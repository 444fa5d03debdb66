"""Random Arrays, of which each worker draws its own part."""

__all__: list[str] = []
