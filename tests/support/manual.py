"""The README and the pages of docs/, and the blocks of code in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
# By their paths below docs/, such as "guides/clusters.md".
PAGES = {"README.md": ROOT / "README.md"} | {
    page.relative_to(DOCS).as_posix(): page for page in sorted(DOCS.rglob("*.md"))
}

FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def blocks(name, *languages):
    """The text of each of the page's blocks in one of these languages."""
    return [text for kind, text in FENCED.findall(PAGES[name].read_text()) if kind in languages]
