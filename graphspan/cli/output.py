"""What commands print: tables for people, JSON for programs, and warnings."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

# Away from a terminal nothing may be wrapped or cut, since grep reads it.
_UNLIMITED_WIDTH = 10_000


def _console() -> Console:
    """Standard output. Text is printed as it is: brackets in names are not markup."""
    width = None if sys.stdout.isatty() else _UNLIMITED_WIDTH
    return Console(width=width, markup=False, highlight=False, emoji=False)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. Put ">" before a heading to align its column to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        right = heading.startswith(">")
        table.add_column(heading.lstrip(">"), justify="right" if right else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    _console().print(table)


def print_json(value: Any) -> None:
    """Print one JSON document."""
    print(json.dumps(value, indent=2))


def warn(message: str) -> None:
    """Say something that does not stop the command."""
    print(f"warning: {message}", file=sys.stderr)
