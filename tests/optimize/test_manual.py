"""The example on the optimisation page runs, and its own assertion holds."""

from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "optimisation.md"


def test_the_example_shows_what_is_left(fresh_graph):
    exec(PAGE.read_text().split("```python\n")[1].split("```")[0], {})
