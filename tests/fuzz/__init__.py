"""Fuzzing of the parsers: by atheris with `python -m tests.fuzz`, and from fixed seeds in tests."""
