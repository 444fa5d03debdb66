"""Writing a file that appears whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """What is written takes the file's place once the block has ended well. Raises OSError.

    A link stays a link, and a file keeps its permissions.
    """
    real = Path(os.path.realpath(path))
    # Not `tempfile`, whose files only their owner can read.
    draft = real.parent / f".graphspan-{os.urandom(8).hex()}.tmp"
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(real, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(real)
    finally:
        draft.unlink(missing_ok=True)
