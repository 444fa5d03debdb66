"""The sizes at which Arrays are split, and at which moving one is worth a warning."""

import dataclasses

from graphspan._wording import size
from graphspan.graph.user_code import warn


class TransferWarning(UserWarning):
    """Data went to the client or to one device, though the program did not ask for that."""


@dataclasses.dataclass(slots=True)
class Options:
    """Settings for all Arrays of this process, in bytes. Assign to change one."""

    # An Array of this size is split over the workers, unless it is given a sharding.
    split_bytes: int = 1 << 20
    # Moving this much to the client or to one device, unasked, gives a `TransferWarning`.
    warn_bytes: int = 8 << 20
    # A NumPy function that graphspan lacks is refused if it would fetch this much.
    refuse_bytes: int = 256 << 20


options = Options()


def warn_of_fetch(nbytes: int, cause: str) -> None:
    """If that is much. `cause` is what NumPy is doing with its own array."""
    if nbytes >= options.warn_bytes:
        warn(
            f"{cause} a NumPy array fetches {size(nbytes)} from the workers. Make that array on "
            "the workers too: with like=, as in np.zeros(n, like=a), or with graphspan.numpy",
            TransferWarning,
        )
