"""Keeping the default run short."""

import pytest


def only_first(count, values):
    """Parameters of which the first `count` run by default, and the rest with the slow tests."""
    return [
        pytest.param(value, marks=[pytest.mark.slow] * (index >= count))
        for index, value in enumerate(values)
    ]
