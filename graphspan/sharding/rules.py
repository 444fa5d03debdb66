"""What `Op.sharding_rule` returns: which axes of an op's inputs and outputs go together.

Each axis has a label, as in einsum. A device gets one range of each label that is split, and runs
the op on what its inputs have in those ranges.
"""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from graphspan.graph.node import Ref
from graphspan.graph.op import Op
from graphspan.graph.types.spec import Spec
from graphspan.sharding.boxes import Range, Selection, clipped

# A negative integer labels an axis that broadcasts, by its distance from the end.
Label = Hashable
Specs = Sequence[Spec]
_T = TypeVar("_T")

# For `Rule.combine`: the rule's `local` gives every device the finished result.
BY_LOCAL = "local"
_COMBINES = {"sum": "add", "max": "maximum", "min": "minimum"}


class Via(NamedTuple):
    """An axis whose indices are not those of its label, such as the input's axis of a slice."""

    label: Label
    # The part of the axis that goes with a range of the label.
    needs: Callable[[int, int], Range]
    # Where to cut the label, so that a cut of the axis can stay where it is. None if nowhere.
    bound: Callable[[int], int] | None


# For each axis a label, a `Via`, or None if it must be whole.
Axes = Sequence[Any]


class Part(NamedTuple):
    """A tensor on one device. A constant or a feed has no device, and goes to whoever uses it."""

    ref: Ref
    spec: Spec
    device: str


class Shard(Protocol):
    """One device's share of a node, for `Rule.local` to build."""

    @property
    def inputs(self) -> Sequence[Part]:
        """The device's part of each input."""

    def range(self, label: Label) -> Range | None:
        """The device's range of a label. None if it is not split, or its length is unknown."""

    def selection(self) -> Selection:
        """What it has of the first output."""

    def shape(self) -> tuple[Any, ...]:
        """The shape of its part of the first output."""

    def shape_vector(self, whole: Part | None) -> Part:
        """`shape` as a tensor, given the tensor that holds the whole output's, if there is one."""

    def part_shape(self, whole: Part) -> Part:
        """The shape of its part, if the first output had the shape that this tensor holds."""

    def joined_shape(self, position: int, labels: Mapping[int, Label]) -> Part:
        """The shape of its part of an input, but with the whole's lengths along these axes."""

    def emit(self, op: Op, *inputs: Part) -> Part:
        """Add a node on this device, unless it has been added, and return its first output."""

    def emit_all(self, op: Op, *inputs: Part) -> Sequence[Part]:
        """`emit`, for all outputs."""

    def once(self, op: Op, *inputs: Part) -> Part:
        """`emit`, for one node that all shards share, with the original's place and state."""

    def constant(self, value: Any, dtype: Any) -> Part:
        """A constant."""

    def peers(self, *labels: Label) -> Sequence["Shard"]:
        """The shards that differ from it only in these labels' ranges. With none, all shards."""

    def all_gather(self, parts: Sequence[Part], axis: int) -> Part:
        """The parts of some peers, joined on this device."""

    def all_reduce(self, parts: Sequence[Part], ufunc: str) -> Part:
        """The parts of some peers, combined on this device."""

    def halo_exchange(self, parts: Sequence[Part], axis: int) -> Part:
        """`all_gather`, for pieces that only this device needs."""


@dataclasses.dataclass(frozen=True)
class Rule:
    """An input with no entry in `inputs`, or with None, is whole on every device."""

    inputs: Sequence[Axes | None]
    outputs: Sequence[Axes]
    # The ufunc that joins the devices' results, over a label that an output lacks. Without one,
    # such a label is not split.
    combine: str | None = None
    # The op is linear in its first so many inputs together, so a sum that they all owe can wait.
    linear: int = 0
    # Builds one device's results, if the op itself does not do as it is.
    local: Callable[[Shard], Any] | None = None
    # The labels whose ranges `local` needs, which cannot be split while their lengths are unknown.
    positional: Collection[Label] = ()
    # The length of each label that only `Via` axes have. With None, the label's axes need not be
    # equally long: each is cut evenly, and `local` gets what the device needs from its peers.
    lengths: Mapping[Any, int | None] = dataclasses.field(default_factory=dict)
    # Labels that are not split. If a tensor is split there, `otherwise` takes the op's place: it
    # builds the results from the input tensors, as `Op.decompose` does.
    whole: Collection[Label] = ()
    otherwise: Callable[..., Any] | None = None
    # For an op that reads only a little of its inputs: makes that little of the input tensors, if
    # any is split. The op then runs once, on those.
    trim: Callable[..., Any] | None = None
    # An axis of length 1 is broadcast along any label, and not only along those of `broadcasting`.
    stretches: bool = False
    # The input whose shape the output has. Where that may be 1, the output may be a sum.
    shaped_like: int | None = None
    # No device goes on before the op has succeeded on all.
    together: bool = False
    # At most one device's term of each element is not zero, so their sum needs no wider dtype.
    selects: bool = False


def broadcasts(rule: Rule, label: Label) -> bool:
    """Whether an axis of length 1 is broadcast along this label."""
    return rule.stretches or (isinstance(label, int) and label < 0)


def optional(inputs: Sequence[_T], position: int) -> _T | None:
    """An input that the node may lack, because an attribute takes its place."""
    return inputs[position] if position < len(inputs) else None


def numbered(spec: Spec, without: Collection[int] = ()) -> list[Label | None]:
    """Label each axis with its index, but leave those in `without` whole."""
    return [None if axis in without else axis for axis in range(spec.rank or 0)]


def broadcasting(spec: Spec, core: int = 0) -> list[Label | None]:
    """The labels of axes that broadcast: all but the last `core`."""
    return list(range(core - (spec.rank or 0), 0))


def elementwise(inputs: Sequence[Spec], outputs: Sequence[Spec], linear: bool = False) -> Rule:
    """For inputs that broadcast together."""
    labels = [*map(broadcasting, inputs)], [*map(broadcasting, outputs)]
    return Rule(*labels, linear=len(inputs) * linear)


def along(
    axes: Collection[int],
    inputs: Specs,
    outputs: Specs,
    otherwise: Callable[..., Any] | None = None,
) -> Rule:
    """For an op that needs `axes` whole, in these tensors of one rank, and keeps the others."""
    whole = {axis % (outputs[0].rank or 1) for axis in axes}
    return Rule(
        [*map(numbered, inputs)], [*map(numbered, outputs)], whole=whole, otherwise=otherwise
    )


def reduced(spec: Spec, axes: Collection[int], keep_dims: bool) -> list[Label | None]:
    """What a reduction leaves of the labels `numbered(spec)`."""
    labels = numbered(spec, axes)
    return labels if keep_dims else [label for label in labels if label is not None]


def scaled(label: Label, factor: int) -> Via:
    """An axis with `factor` elements for each of the label's."""
    return Via(label, lambda start, stop: (start * factor, stop * factor), lambda at: at // factor)


def shifted(label: Label, offset: int, length: int, leads: bool = True) -> Via:
    """An axis of this length at `offset` of the label. If it `leads`, it need not move."""
    bound = (lambda at: at + offset) if leads else None
    return Via(label, lambda *span: clipped(span, offset, offset + length), bound)


def with_shape_input(op: Op, position: int) -> Callable[[Shard], Part]:
    """A `local` that runs `op` with the shape of the device's result as this input."""

    def local(shard: Shard) -> Part:
        shape = shard.shape_vector(optional(shard.inputs, position))
        return shard.emit(op, *shard.inputs[:position], shape, *shard.inputs[position + 1 :])

    return local


def parse(text: str, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Rule:
    """Read a rule such as "... i j, ... j k -> ... i k; sum". Raises ValueError."""
    notation, *options = (part.strip() for part in text.split(";"))
    sides = [side.split(",") for side in notation.split("->")]
    if len(sides) != 2 or len(sides[0]) != len(inputs) or len(sides[1]) != len(outputs):
        raise ValueError(
            f"{text!r} needs the axes of {len(inputs)} inputs, '->', and those of "
            f"{len(outputs)} outputs"
        )
    whole, combine = list[str](), None
    for option in options:
        *labels, word = option.split() or [""]
        if word == "whole":
            whole += labels
        elif option in _COMBINES:
            combine = _COMBINES[option]
        else:
            raise ValueError(f"{option!r} in {text!r} is not sum, max, min, or labels and 'whole'")
    given, made = (
        [_axes(term.split(), spec) for term, spec in zip(terms, specs, strict=True)]
        for terms, specs in zip(sides, (inputs, outputs), strict=True)
    )
    # The kernel could not know how much of such an axis to make.
    new = {label for axes in made for label in axes}.difference(*given)
    return Rule(given, made, combine, whole={*whole, *new})


def _axes(words: list[str], spec: Spec) -> Axes:
    named = [None if word == "_" else word for word in words if word != "..."]
    extra = (spec.rank or 0) - len(named)
    if extra < 0 or len(words) - len(named) not in ([1] if extra else [0, 1]):
        raise ValueError(f"{' '.join(words)!r} does not fit {spec}")
    at = words.index("...") if extra else 0
    return [*named[:at], *range(-extra, 0), *named[at:]]
