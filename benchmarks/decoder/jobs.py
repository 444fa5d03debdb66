"""What is measured, and the text whose perplexity is taken."""

from collections.abc import Callable, Mapping
from pydoc_data.topics import topics
from typing import NamedTuple

SPEED_MODEL = "HuggingFaceTB/SmolLM2-360M"
PERPLEXITY_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CORES = 2
DECODE_PROMPT, DECODED, PREFILLED = 128, 128, 512
# As in llama-perplexity, a window's first half is only context for its second.
WINDOW, WINDOWS = 512, 8

# Each way to run one workload on one system, by its options. A call gives tokens a second.
Variants = Mapping[str, Callable[[], float]]


class Format(NamedTuple):
    """One width of weights."""

    ours: str
    theirs: str
    bits: float
    """For each weight, with a 16-bit scale for a block of 32."""


FORMATS = {
    "bfloat16": Format("stored", "F16", 16),
    "int8": Format("int8", "Q8_0", 8.5),
    "int4": Format("int4", "Q4_0", 4.5),
}

_CHAPTERS = "execmodel objects exceptions naming booleans calls assignment comparisons import"


def default_text() -> str:
    """Prose from the Python Language Reference, which CPython ships for `help()`.

    It is copyright the Python Software Foundation, under the PSF License. Its words change a
    little between releases of Python, so only figures from one release can be compared.
    """
    paragraphs = (own for name in _CHAPTERS.split() for own in topics[name].split("\n\n"))
    prose = (" ".join(own.split()) for own in paragraphs if own.strip().endswith("."))
    return "\n\n".join(dict.fromkeys(prose))
