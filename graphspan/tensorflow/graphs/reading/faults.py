"""The errors for a model that cannot be read, and the limits past which one is refused."""

import contextlib
from collections.abc import Iterator

from graphspan import errors

# Of function calls, branches and loops within each other.
MAX_NESTING = 40
# Counted with every call inlined, and with the trial runs that find a loop's shapes.
MAX_NODES = 1_000_000
# Of a constant that lists fewer elements than it declares.
MAX_FILLED_BYTES = 4 << 30
MAX_OUTPUTS = 1 << 16
MAX_RANK = 64


class Fault(Exception):
    """The model contradicts itself, or exceeds a limit. `reading` adds the file's name."""


class DamagedModelError(errors.DataLossError, ValueError):
    """Also a ValueError, as TensorFlow raises for a graph that parses but makes no sense."""


def too_deep(what: str) -> Fault:
    """The fault for more than `MAX_NESTING` of these."""
    return Fault(f"{what} nest more than {MAX_NESTING} deep")


@contextlib.contextmanager
def reading(source: str) -> Iterator[None]:
    """Turn a `Fault` into a DataLossError that names the source."""
    try:
        yield
    except (Fault, RecursionError) as error:
        cause = error if isinstance(error, Fault) else "its control flow nests too deeply"
        raise DamagedModelError(
            message=f"{source} is truncated, corrupt or beyond graphspan's limits: {cause}.",
            remedy="copy the file again, or export the model again.",
        ) from None
