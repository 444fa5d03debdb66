"""Adding summaries to a graph."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from graphspan.graph.defaults import GraphKeys, get_collection, name_scope
from graphspan.graph.op import Op
from graphspan.graph.tensor import Tensor
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.io.summaries import HistogramSummary, ImageSummary, MergeSummary, ScalarSummary


def scalar(
    name: str, tensor: Any, collections: Iterable[Any] | None = None, family: str | None = None
) -> Tensor:
    """A string tensor for `FileWriter.add_summary`, which plots one number under the tag `name`.

    It joins `collections`, by default the one that `merge_all` reads. `family` prefixes the tag.
    """
    return _summary(ScalarSummary, name, tensor, collections, family)


def histogram(
    name: str, values: Any, collections: Iterable[Any] | None = None, family: str | None = None
) -> Tensor:
    """Like `scalar`, for the distribution of a tensor's elements. They must be finite."""
    return _summary(HistogramSummary, name, values, collections, family)


def image(
    name: str,
    tensor: Any,
    max_outputs: int = 3,
    collections: Iterable[Any] | None = None,
    family: str | None = None,
) -> Tensor:
    """Like `scalar`, for the first images of a batch `[count, height, width, channels]`.

    They have 1, 3 or 4 channels. Each image of floats is scaled to the range of uint8.
    """
    if max_outputs < 1:
        raise ValueError(f"max_outputs must be at least 1; got {max_outputs}")
    return _summary(
        lambda tag: ImageSummary(tag, int(max_outputs)), name, tensor, collections, family
    )


def _summary(
    op: Callable[[str], Op],
    name: str,
    values: Any,
    collections: Iterable[Any] | None,
    family: str | None,
) -> Tensor:
    prefix = f"{_as_tag(family)}/" if family else ""
    with name_scope(prefix + _as_tag(name), values=[values]) as scope:
        summary = emit(op(prefix + scope[:-1]), convert_to_tensor(values), name=scope)
    keys = [GraphKeys.SUMMARIES] if collections is None else collections
    summary.graph.add_to_collections(keys, summary)
    return summary


def _as_tag(name: str) -> str:
    """Programs name summaries after variables, as in "weights:0", and in words."""
    if not isinstance(name, str) or not name.strip("/"):
        raise TypeError(f"a summary takes its name first; got {name!r}")
    return re.sub(r"[^-/\w.]", "_", name, flags=re.ASCII).lstrip("/")


def merge(
    inputs: Iterable[Any], collections: Iterable[Any] | None = None, name: str | None = None
) -> Tensor:
    """One summary that holds all these."""
    summaries = list(inputs)
    with name_scope(name, "Merge", summaries):
        merged = emit(MergeSummary(), *map(convert_to_tensor, summaries))
    merged.graph.add_to_collections(collections or (), merged)
    return merged


def merge_all(
    key: Any = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None
) -> Tensor | None:
    """One summary for all those of the default graph, or None if it has none."""
    summaries = get_collection(key, scope)
    return merge(summaries, name=name) if summaries else None
