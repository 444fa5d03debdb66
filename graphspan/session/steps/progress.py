"""Showing how far the upload of a graph's weights has got."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator

from graphspan._wording import size

logger = logging.getLogger(__name__)

# Less than this is gone before a bar could be read.
_MIN_SHOWN_BYTES = 64 << 20


@contextlib.contextmanager
def upload_progress(total_bytes: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the bytes of each part that has been sent.

    A terminal gets a bar. Anywhere else, each tenth is logged at the level INFO.
    """
    if total_bytes < _MIN_SHOWN_BYTES:
        yield lambda nbytes: None
    elif sys.stderr is not None and sys.stderr.isatty():
        from rich import console, progress

        with progress.Progress(
            "Sending weights",
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task("", total=total_bytes)
            yield lambda nbytes: bar.advance(task, nbytes)
    else:
        sent = 0

        def log(nbytes: int) -> None:
            nonlocal sent
            before, sent = sent, sent + nbytes
            if 10 * sent // total_bytes > 10 * before // total_bytes:
                logger.info("sent %s of %s of weights", size(sent), size(total_bytes))

        yield log
