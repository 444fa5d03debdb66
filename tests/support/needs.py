"""What a test does when this machine lacks something that CI must have."""

import os

import pytest


def missing(reason):
    """Skip the test. Under CI, fail it, so that it cannot stop running unnoticed."""
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    give_up(reason)
