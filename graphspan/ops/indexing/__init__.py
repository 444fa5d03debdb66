"""Ops that read, write or add up elements by their indices."""
