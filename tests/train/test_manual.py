"""The example that opens the manual page on training."""

import re
from pathlib import Path

import graphspan as gs


def test_the_example_trains():
    page = (Path(__file__).parents[2] / "docs" / "training.md").read_text()
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    with gs.Graph().as_default():
        exec(example, {})
