"""Showing on standard error how many rows are done."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from rich import console, progress


@contextlib.contextmanager
def row_progress(total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the rows of each finished batch.

    Standard error gets a bar if it is a terminal, and otherwise a line for each tenth.
    """
    terminal = console.Console(stderr=True)
    bar = progress.Progress(
        "Rows",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=terminal,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    task, done = bar.add_task("", total=total), 0

    def advance(rows: int) -> None:
        nonlocal done
        before, done = done, done + rows
        if terminal.is_interactive:
            # Not before the first result: until then, the bar of the weights has the line.
            bar.start()
            bar.advance(task, rows)
        elif rows and 10 * done // total > 10 * before // total:
            print(f"{done}/{total} rows ({100 * done // total}%)", file=sys.stderr)

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
