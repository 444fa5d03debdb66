"""Quantities and names, as reports and errors spell them."""

from collections.abc import Iterable, Sequence


def duration(time_us: float) -> str:
    """Such as "12.3 ms"."""
    return _scaled(time_us, ["µs", "ms", "s"]) if time_us >= 0.005 else "0"


def size(nbytes: float) -> str:
    """Such as "38.4 kB", in powers of 1000."""
    return _scaled(nbytes, ["B", "kB", "MB", "GB", "TB"])


def percent(part: float, whole: float) -> str:
    """Such as "42%"."""
    share = part / whole if whole else 0
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def counted(number: int, noun: str) -> str:
    """Such as "1 node" or "10,000 nodes"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def quoted(names: Iterable[object]) -> str:
    """Such as "'a', 'b'"."""
    return ", ".join(map(repr, names))


def clipped(name: str, limit: int = 120) -> str:
    """At most `limit` characters. Both ends stay, since they tell similar names apart."""
    if len(name) <= limit:
        return name
    head = (limit - 1) // 3
    return f"{name[:head]}…{name[len(name) - (limit - 1 - head) :]}"


def one_line(text: str) -> str:
    """The text, with line breaks, terminal codes and the like spelled as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def with_remedy(problem: str, remedy: str | None) -> str:
    """An error's text, with a last line that says what to do next."""
    return problem if remedy is None else f"{problem}\n  fix:        {remedy}"


def _scaled(value: float, units: Sequence[str]) -> str:
    for unit in units[:-1]:
        if value < 999.5:
            return f"{value:.3g} {unit}"
        value /= 1000
    return f"{value:.3g} {units[-1]}" if value < 999.5 else f"{value:,.0f} {units[-1]}"
