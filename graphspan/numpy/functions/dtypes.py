"""Asking about dtypes and shapes, and converting."""

__all__: list[str] = []
