"""Sizes in bytes, as people write them."""

import operator
import re
from fractions import Fraction

_PREFIXES = "kmgtp"
_SIZE = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:e\+?\d{1,2})?)\s*"
    rf"(?:(?P<prefix>[{_PREFIXES}])(?P<suffix>ib|i|b|)|b|bytes?|)",
    re.IGNORECASE,
)


def parse_size(size: int | float | str) -> int:
    """Return the bytes in `size`: a number, or text such as "2GB", "2 GiB" or "2g".

    "GB" is a power of 1000. "GiB", "Gi" and a lone "g" are powers of 1024, the last as in Docker.
    Raises TypeError or ValueError.
    """
    if isinstance(size, bool) or not (isinstance(size, str | float) or hasattr(size, "__index__")):
        raise TypeError(f"a size is a number of bytes, or text such as '2GB'; got {size!r}")
    text = str(size if isinstance(size, str | float) else operator.index(size))
    match = _SIZE.fullmatch(text.strip().replace("_", ""))
    if match is None:
        raise ValueError(f"{size!r} is not a size; write it like 512MB, 1.5 GiB or 2g")
    number = Fraction(match["number"])
    if match["prefix"]:
        base = 1000 if match["suffix"].lower() == "b" else 1024
        return int(number * base ** (1 + _PREFIXES.index(match["prefix"].lower())))
    if number.denominator != 1:
        raise ValueError(f"{size!r} is not a whole number of bytes; add a unit, as in 1.5 GiB")
    return int(number)
