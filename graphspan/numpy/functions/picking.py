"""Taking and putting elements."""

__all__: list[str] = []
