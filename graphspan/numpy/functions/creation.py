"""Making Arrays."""

__all__: list[str] = []
