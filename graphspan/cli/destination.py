"""An output file that is checked before the work, and then appears whole or not at all."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from graphspan.checkpoint.drafts import replacing


class Destination:
    """Raises ValueError at once if the file cannot be written, or is one of `sources`."""

    def __init__(self, path: Path, sources: Iterable[Path | None] = ()) -> None:
        self.path = path.expanduser()
        self._real = real = Path(os.path.realpath(self.path))  # A link stays a link.
        try:
            if not real.parent.is_dir():
                raise ValueError(f"cannot write {path}: there is no folder {real.parent}")
            if self.path.exists() and not self.path.is_file():
                kind = "a folder" if self.path.is_dir() else "not a regular file"
                raise ValueError(f"cannot write {path}: it is {kind}; give the name of a file")
            if real.exists() and not os.access(real, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            self.scratch().close()
        except OSError as error:
            raise ValueError(f"cannot write {path}: {error.strerror}") from None
        self.spare(sources)

    def spare(self, others: Iterable[Path | None]) -> None:
        """Raise ValueError if writing would replace one of these files."""
        if self._real in (Path(os.path.realpath(other)) for other in others if other):
            raise ValueError(f"the command also uses {self.path}; write to another file")

    def scratch(self) -> IO[bytes]:
        """A file without a name, on the same disk: the usual temporary folder may be memory."""
        return tempfile.TemporaryFile(dir=self._real.parent)

    @contextlib.contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Put this file's name on an OSError, such as that of a full disk."""
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), str(self.path)) from None

    @contextlib.contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """What is written takes the file's place once the block has ended well."""
        with self.naming_errors(), replacing(self._real) as file:
            yield file

    def write_text(self, text: str) -> None:
        """Make this the file's content."""
        with self.writing() as file:
            file.write(text.encode())
