"""Showing on standard error how much of the work is done."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from rich import console, progress


@contextlib.contextmanager
def row_progress(total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the rows of each finished batch."""
    columns = "Rows", progress.BarColumn(), progress.MofNCompleteColumn()
    with _progress(columns, "{done}/{total} rows ({percent}%)") as show:
        done = 0

        def advance(rows: int) -> None:
            nonlocal done
            done += rows
            show(done, total)

        yield advance


def load_progress() -> contextlib.AbstractContextManager[Callable[[int, int], None]]:
    """Yield a function to call with how much of a model is loaded, and how much there is."""
    return _progress(("Loading", progress.BarColumn()), "Loading: {percent}%")


@contextlib.contextmanager
def _progress(
    columns: tuple[str | progress.ProgressColumn, ...], line: str
) -> Iterator[Callable[[int, int], None]]:
    """Standard error gets a bar if it is a terminal, and otherwise a line for each tenth."""
    terminal = console.Console(stderr=True)
    bar = progress.Progress(
        *columns,
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=terminal,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    task, tenths = bar.add_task(""), 0

    def show(done: int, total: int) -> None:
        nonlocal tenths
        if terminal.is_interactive:
            bar.update(task, completed=done, total=total)
            # Not before the first result: until then, the bar of the weights has the line.
            bar.start()
        elif done and 10 * done // total > tenths:
            tenths = 10 * done // total
            print(line.format(done=done, total=total, percent=100 * done // total), file=sys.stderr)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
