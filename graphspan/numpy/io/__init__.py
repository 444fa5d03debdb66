"""Reading, writing and showing Arrays."""

__all__: list[str] = []
