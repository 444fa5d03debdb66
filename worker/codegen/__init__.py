"""Turning a partition into a list of instructions, and that into Python."""
