"""Views with other shapes or axes."""

__all__: list[str] = []
