"""Every link in the manual leads somewhere, and every file that it names is there."""

import operator
import re

import pytest
from support.manual import FENCED, PAGES, ROOT

import graphspan as gs

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_files_and_headings(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub("`.*?`", "", prose(page))):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@each_page
def test_the_files_that_a_page_names_exist(page):
    folders = [ROOT, ROOT / "graphspan"]
    missing = [
        path
        for path in re.findall(r"`(\w+/[\w/]*(?:/|\.py|\.txt)|\w+/)`", prose(page))
        if not any(any(folder.glob(f"{inner}{path}")) for folder in folders for inner in ("", "*/"))
    ]
    assert missing == []


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\]\(([\w/-]+\.md)\)", prose(PAGES["index.md"])))
    assert listed == set(PAGES) - {"README.md", "index.md"}


@each_page
def test_the_names_and_benchmarks_that_a_page_uses_exist(page):
    for name in re.findall(r"\bgs\.(\w+(?:\.\w+)*)", prose(page)):
        operator.attrgetter(name)(gs)
    for module in re.findall(r"python -m benchmarks\.(\w+)", page.read_text()):
        assert any(ROOT.glob(f"benchmarks/{module}*")), module
