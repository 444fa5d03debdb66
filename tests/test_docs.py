"""The first example of each page runs, and every link between pages leads somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


# tests/reports/test_manual.py runs that of profiling.md, and checks what it writes.
WITH_EXAMPLES = [p for p in PAGES if EXAMPLE.search(p.read_text()) and p.name != "profiling.md"]


def slow_if_it_starts_a_cluster(page):
    slow = page.name != "README.md" and "LocalCluster(" in EXAMPLE.search(page.read_text())[1]
    return pytest.param(page, marks=[pytest.mark.slow] * slow)


@pytest.mark.parametrize(
    "page", [*map(slow_if_it_starts_a_cluster, WITH_EXAMPLES)], ids=lambda page: page.name
)
def test_first_example_runs(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(EXAMPLE.search(page.read_text())[1])
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+\.\w+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
