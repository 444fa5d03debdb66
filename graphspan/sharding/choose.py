"""Choosing which of a rule's labels to split, so that the least has to move."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphspan.graph.op import estimated_size
from graphspan.graph.types.spec import Spec
from graphspan.sharding.layout import Cut, Layout, Ranges, elements_moved, even_ranges
from graphspan.sharding.mesh import Mesh
from graphspan.sharding.rules import BY_LOCAL, Axes, Label, Rule, Via, broadcasts

# A larger input that cannot stay as it is split is split along another axis, not gathered.
_MAX_GATHERED_BYTES = 64 << 10
# Where only the cuts differ, an input is shifted rather than the result, so that the slices of a
# stencil share one halo; but two inputs are not. To tell inputs what is wanted, any are shifted.
_SHIFT_WEIGHT, _INSISTING_WEIGHT = 1.9, 1000


class Side(NamedTuple):
    """An input as it lies, or an output as its users want it. None is on no mesh."""

    spec: Spec
    layout: Layout | None
    # It is a variable, which cannot move.
    fixed: bool = False


class Split(NamedTuple):
    """How a label is split."""

    along: int
    ranges: Ranges


class Choice(NamedTuple):
    """How a node runs on a mesh. An output is `partial` where the rule's `combine` is owed."""

    mesh: Mesh
    splits: dict[Label, Split]
    inputs: list[Layout]
    outputs: list[Layout]


def label_of(entry: Label | Via | None) -> Label | None:
    """The label that an axis follows."""
    return entry.label if isinstance(entry, Via) else entry


def is_blocked(rule: Rule, inputs: Sequence[Side], outputs: Sequence[Side]) -> bool:
    """Whether a tensor is split, or is wanted split, along a label that the rule needs whole."""
    sides = *zip(rule.inputs, inputs, strict=False), *zip(rule.outputs, outputs, strict=True)
    return any(
        label_of(axes[cut.axis]) in rule.whole
        for axes, side in sides
        if axes and side.layout
        for cut in side.layout.cuts
    )


def choose(
    rule: Rule, mesh: Mesh, inputs: Sequence[Side], outputs: Sequence[Side], insists: bool = False
) -> Choice | None:
    """None if the op cannot run on its variables as they lie. For `insists`, see above."""
    chooser = _Chooser(rule, mesh, inputs, outputs, insists)
    options = [chooser.options(along) for along in range(len(mesh._sizes))]
    choices = [choice for picks in itertools.product(*options) if (choice := chooser.given(picks))]
    most = max((len(choice.splits) for choice in choices), default=0)
    choices = [choice for choice in choices if len(choice.splits) == most]
    if len(choices) < 2:
        return choices[0] if choices else None
    return min(
        choices,
        key=lambda choice: chooser.cost(choice, _INSISTING_WEIGHT if insists else _SHIFT_WEIGHT),
    )


class _Chooser:
    def __init__(
        self, rule: Rule, mesh: Mesh, inputs: Sequence[Side], outputs: Sequence[Side], insists: bool
    ) -> None:
        self._rule, self._mesh, self._insists = rule, mesh, insists
        labelled = itertools.chain(rule.inputs, itertools.repeat(None))
        self._inputs = [(axes or (), side) for axes, side in zip(labelled, inputs, strict=False)]
        self._outputs = list(zip(rule.outputs, outputs, strict=True))
        self._of_inputs = {label_of(entry) for axes, _ in self._inputs for entry in axes}
        self._kept = set.intersection(*({*map(label_of, a)} for a in rule.outputs or [()]))
        self._lengths = self._splittable()

    def _splittable(self) -> dict[Label, int | None]:
        """The length of each label that may be split."""
        rule = self._rule
        seen: dict[Label, set[int | None]] = collections.defaultdict(set)
        barred, positional = {None, *rule.whole}, {*rule.positional}
        for axes, side in (*self._inputs, *self._outputs):
            labels = [*map(label_of, axes)]
            for axis, (label, entry) in enumerate(zip(labels, axes, strict=True)):
                if isinstance(entry, Via):
                    positional.add(label)
                else:
                    seen[label].add(_length(side, axis))
                if label in labels[:axis]:  # A diagonal.
                    barred.add(label)
        if rule.shaped_like is not None:
            axes, side = self._inputs[rule.shaped_like]
            barred.update(label for axis, label in enumerate(axes) if _may_be_one(side, axis))
        lengths: dict[Label, int | None] = {}
        for label, found in (seen | {k: {n} for k, n in rule.lengths.items()}).items():
            known = found - {1, None} or found - {None}
            is_usable = label in self._kept or rule.combine or not rule.outputs
            if is_usable and label not in barred and len(known) < 2:
                lengths[label] = None if None in found else known.pop()
        return {k: n for k, n in lengths.items() if n is not None or k not in positional}

    def options(self, along: int) -> list[tuple[Label, Ranges] | None]:
        """What this axis of the mesh could split."""
        if self._keeps_partial(along):
            return [None]
        count = self._mesh._sizes[along]
        found = [*self._held(self._inputs, along)]
        # With an unknown length, it cannot be known which of the inputs broadcast.
        wanted = [
            (label, ranges)
            for label, ranges in self._held(self._outputs, along)
            if ranges is not None or label not in self._of_inputs
        ]
        even = [(label, even_ranges(self._lengths[label], count)) for label, _ in wanted + found]
        return [*dict.fromkeys([*wanted, *even, *found] or self._others(along)), None]

    def _keeps_partial(self, along: int) -> bool:
        terms = [side for _, side in self._inputs[: self._rule.linear]]
        return (
            bool(terms)
            and all(t.layout and t.layout.mesh == self._mesh for t in terms)
            and all(t.layout and along in t.layout.partial for t in terms)
            and estimated_size(self._outputs[0][1].spec) <= sum(estimated_size(t[0]) for t in terms)
        )

    def _cuts(
        self, sides: Sequence[tuple[Axes, Side]], along: int
    ) -> Iterator[tuple[Axes, Side, Cut]]:
        for axes, side in sides:
            if axes and side.layout is not None and side.layout.mesh == self._mesh:
                yield from ((axes, side, cut) for cut in side.layout.cuts if cut.along == along)

    def _held(
        self, sides: Sequence[tuple[Axes, Side]], along: int
    ) -> Iterator[tuple[Label, Ranges]]:
        """The splits under which one of these tensors stays as it is."""
        for axes, side, cut in self._cuts(sides, along):
            entry = axes[cut.axis]
            if (label := label_of(entry)) not in self._lengths:
                continue
            length = self._lengths[label]
            if not isinstance(entry, Via):
                if not self._is_stretched(label, _length(side, cut.axis)):
                    yield label, None if length is None else cut.ranges
            elif entry.bound is None or cut.ranges is None or length is None:
                yield label, even_ranges(length, self._mesh._sizes[along])
            else:
                inner = [min(max(entry.bound(start), 0), length) for start, _ in cut.ranges[1:]]
                yield label, tuple(itertools.pairwise([0, *inner, length]))

    def _others(self, along: int) -> list[tuple[Label, Ranges]]:
        count = self._mesh._sizes[along]
        # Nor is a large result that is wanted in parts made whole on one device.
        is_off_mesh = not any(side.layout for _, side in self._inputs)
        return [
            (label, even_ranges(length, count))
            for axes, side, _ in self._cuts(self._inputs + self._outputs * is_off_mesh, along)
            if estimated_size(side.spec) * side.spec.dtype.size > _MAX_GATHERED_BYTES
            for label in map(label_of, axes)
            if label in self._kept or self._rule.combine == BY_LOCAL
            if (length := self._lengths.get(label) or 0) >= count
        ]

    def _is_stretched(self, label: Label, length: int | None) -> bool:
        """Whether an axis of this length is broadcast along the label."""
        own = self._lengths[label]
        return length == 1 and own != 1 and (own is not None or broadcasts(self._rule, label))

    def given(self, picks: Sequence[tuple[Label, Ranges] | None]) -> Choice | None:
        """The choice in which each mesh axis splits its pick, if there is one."""
        splits = {pick[0]: Split(along, pick[1]) for along, pick in enumerate(picks) if pick}
        if len(splits) < len(picks) - picks.count(None):
            return None
        kept = frozenset(filter(self._keeps_partial, range(len(picks))))
        inputs = []
        for position, (axes, side) in enumerate(self._inputs):
            owed = kept if position < self._rule.linear else frozenset()
            inputs.append(Layout(self._mesh, self._cuts_of(axes, side, splits, True), owed))
            if side.fixed and inputs[-1] != side.layout:
                return None
        outputs = []
        for axes, side in self._outputs:
            cuts = self._cuts_of(axes, side, splits, False)
            owed = frozenset(split.along for split in splits.values()) - {c.along for c in cuts}
            outputs.append(Layout(self._mesh, cuts, kept | owed))
        return Choice(self._mesh, splits, inputs, outputs)

    def _cuts_of(
        self, axes: Axes, side: Side, splits: dict[Label, Split], is_input: bool
    ) -> tuple[Cut, ...]:
        cuts = []
        for axis, entry in enumerate(axes):
            if (label := label_of(entry)) not in splits:
                continue
            (along, ranges), length = splits[label], _length(side, axis)
            if isinstance(entry, Via):
                ranges = tuple(entry.needs(*span) for span in ranges or ())
            elif is_input and self._is_stretched(label, length):
                continue
            elif is_input and not self._insists and may_stretch(self._rule, label, side, axis):
                # Each device cuts its own piece, once it knows the length. It is still asked for
                # in parts, so that an op that can make it so does.
                continue
            elif ranges is None:
                ranges = even_ranges(length, self._mesh._sizes[along])
            cuts.append(Cut(axis, along, ranges))
        return tuple(cuts)

    def cost(self, choice: Choice, shift_weight: float) -> float:
        total = 0.0
        for (_, (spec, layout, _)), needed in zip(self._inputs, choice.inputs, strict=True):
            total += spec.dtype.size * elements_moved(spec.shape, layout, needed)
        for (_, (spec, wanted, _)), made in zip(self._outputs, choice.outputs, strict=True):
            target = wanted if wanted and wanted.cuts else made.summed
            weight = shift_weight if made.pattern == target.pattern and not made.partial else 1
            total += spec.dtype.size * elements_moved(spec.shape, made, target) * weight
        return total


def may_stretch(rule: Rule, label: Label, side: Side, axis: int) -> bool:
    """Whether the axis is whole, and may turn out to have length 1 and be broadcast."""
    return broadcasts(rule, label) and _may_be_one(side, axis)


def _may_be_one(side: Side, axis: int) -> bool:
    return _length(side, axis) is None and (side.layout is None or side.layout.cut(axis) is None)


def _length(side: Side, axis: int) -> int | None:
    return None if side.spec.shape is None else side.spec.shape[axis]
