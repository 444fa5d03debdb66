"""What every checkpoint offers, whichever format it has."""

import abc
import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from graphspan import errors
from graphspan.checkpoint.files import file_errors
from graphspan.checkpoint.manifest import Box, Entry, Piece, whole
from graphspan.graph.types.spec import format_shape

Empty = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]


class Reader(abc.ABC):
    """Reads parts of the variables of one checkpoint, and checks every byte that it returns."""

    def __init__(
        self, path: str, variables: Mapping[str, Entry], check: Callable[[], None], empty: Empty
    ) -> None:
        """`check` is called before each block, and may raise. `empty` makes the arrays."""
        self.path = path
        self.variables = variables
        self._check = check
        self._empty = empty

    def using(self, check: Callable[[], None], empty: Empty) -> Self:
        """A reader of the same checkpoint, for another step."""
        other = copy.copy(self)
        other._check, other._empty = check, empty
        return other

    @abc.abstractmethod
    def check_pieces(self, pieces: Iterable[Piece]) -> None:
        """Raise NotFoundError or DataLossError unless their files are there, and long enough."""

    @abc.abstractmethod
    def read(self, name: str, box: Box) -> NDArray[Any]:
        """Return a new array. Raises NotFoundError, DataLossError and OSError."""

    def value(self, name: str) -> NDArray[Any]:
        """All of a variable. Raises NotFoundError or DataLossError."""
        entry = self.entry(name)
        self.check_pieces(entry.pieces)
        with file_errors(f"cannot read the checkpoint {self.path!r}"):
            return self.read(name, whole(entry.shape))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each tensor, also of those that cannot be read."""
        return {name: entry.shape for name, entry in self.variables.items()}

    def names(self) -> list[str]:
        """All that `entry` knows."""
        return list(self.variables)

    def entry(self, name: str) -> Entry:
        """Raises NotFoundError, which names the closest variables."""
        if name in self.variables:
            return self.variables[name]
        import difflib

        close = difflib.get_close_matches(name, self.names(), cutoff=0)
        raise errors.NotFoundError(
            message=f"Key {name} not found in checkpoint {self.path!r}. The closest are {close}.",
            remedy="see train.list_variables(path); give the Saver a var_list without this "
            "variable, or a dict from the saved names to variables.",
        )

    def overlaps(self, name: str, box: Box) -> list[Piece]:
        """The pieces that make up a part of a variable. Raises NotFoundError if there is a gap."""
        entry = self.entry(name)
        pieces = [piece for piece in entry.pieces if piece.box.meet(box).size]
        if sum(piece.box.meet(box).size for piece in pieces) != box.size:
            raise errors.NotFoundError(
                message=f"the checkpoint {self.path!r} has only some parts of {name!r} "
                f"{format_shape(entry.shape)}, and not all of {box}.",
                remedy="save every part of the variable with one Saver.",
            )
        return pieces
