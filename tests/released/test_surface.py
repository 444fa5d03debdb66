"""A program that was written against a release keeps working: no name, argument or flag goes."""

import json
from pathlib import Path

import pytest
from support import surface

RELEASES = sorted(Path(__file__).parent.glob("*/surface.json"))


def signature(source):
    return {"f": surface._parameters(eval(f"lambda {source}: None"))}


@pytest.mark.parametrize("file", RELEASES, ids=lambda file: file.parent.name)
def test_nothing_that_a_release_had_is_gone(file):
    released = json.loads(file.read_text())
    assert {"graphspan.nn.relu", "$ graphspan run --batch-size"} <= {*released}
    assert list(surface.breaks(released, surface.describe(released))) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a, b", "a"),
        ("a, b", "b, a"),
        ("a, b", "a, c"),
        ("a, b", "a, *, b"),
        ("a, b", "a, b, /"),
        ("a", "a, b"),
        ("a=1", "a=2"),
        ("a=1", "a"),
        ("*, a=1", ""),
        ("*a", "b=1, *a"),
        ("**a", ""),
    ],
)
def test_a_change_that_breaks_a_call_is_reported(old, new):
    assert list(surface.breaks(signature(old), signature(new)))


@pytest.mark.parametrize(
    ("old", "new"), [("a", "a=1, b=2, *, c=3"), ("a, /", "b"), ("*, a", "a"), ("*a", "*b, **c")]
)
def test_a_change_that_keeps_every_call_is_not(old, new):
    assert list(surface.breaks(signature(old), signature(new))) == []


def test_a_lost_name_and_a_changed_flag_are_reported():
    released = {"name": None, "--flag": {"default": "1"}}
    assert len(list(surface.breaks(released, {"--flag": {"default": "2"}}))) == 2
