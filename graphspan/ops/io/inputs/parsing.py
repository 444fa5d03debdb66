"""Parsing serialized `Example` and `SequenceExample` messages."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Shape, Spec, format_shape
from graphspan.graph.types.tensor_shape import as_shape
from graphspan.graph.user_code import warn_ignored
from graphspan.ops.array.shapes import reshape
from graphspan.ops.base.arguments import all_known
from graphspan.ops.base.core import add_node, convert_to_tensor
from graphspan.ops.base.rules import STRING, check_kind, check_rank
from graphspan.ops.io.inputs.decoding import BytesOp
from graphspan.ops.io.inputs.sparse import SparseValues


class FixedLenFeature(NamedTuple):
    """A feature with as many values as `shape` holds. It is required, unless it has a default."""

    shape: Any
    dtype: Any
    default_value: Any = None


class FixedLenSequenceFeature(NamedTuple):
    """A feature with any number of items of `shape`. A batch is padded with `default_value`."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """A feature with any number of values. It gives `indices`, `values` and `dense_shape`."""

    dtype: Any


# Where a feature's values go. Steps are the features of a SequenceExample's list.
_FIXED, _PADDED, _SPARSE, _STEPS, _SPARSE_STEPS = range(5)
# Its key, one of those, its dtype and its shape, and whether it may be missing.
_Field = tuple[str, int, DType, tuple[int, ...], bool]


def _has_default(field: _Field) -> bool:
    return field[1] in (_FIXED, _PADDED) and field[4]


@register_op("gs.ParseExample")
class ParseExample(BytesOp):
    """Inputs: one message or a vector of them, and the default of each field that has one."""

    message: str
    fields: tuple[_Field, ...]

    def _check(self, shape: Shape) -> None:
        if self.message != "Example":
            check_rank(shape, 0, "serialized")
        elif shape is not None and len(shape) > 1:
            raise ValueError(f"serialized must be a scalar or a vector; got {format_shape(shape)}")

    def infer(self, serialized: Spec, *defaults: Spec) -> list[Spec]:
        check_kind(STRING, serialized.dtype, "serialized")
        self._check(serialized.shape)
        if self.message not in ("Example", "SequenceExample"):
            raise ValueError(f"there is no message {self.message!r}")
        for field, default in zip(filter(_has_default, self.fields), defaults, strict=True):
            key, form, _, shape, _ = field
            if default.size not in (None, size := math.prod(shape) if form == _FIXED else 1):
                raise ValueError(f"the default of {key!r} must have {size} values; got {default}")
        return [spec for field in self.fields for spec in _specs(field, serialized.shape)]

    def work(self, strings: Array, *others: Any, **unused: Any) -> int:
        return super().work(strings) + 2000 * int(strings.size) * len(self.fields)

    def kernel(self, xp: ArrayModule, serialized: Array, *defaults: Array) -> Any:
        from graphspan.tensorflow import examples

        self._check(serialized.shape)
        messages = [examples.parse(self.message, item) for item in serialized.flat]
        maps = [(m.features if self.message == "Example" else m.context).feature for m in messages]
        remaining, results = iter(defaults), []
        for field in self.fields:
            key, form, dtype, shape, optional = field
            default = next(remaining) if _has_default(field) else None
            if form in (_STEPS, _SPARSE_STEPS):
                steps = messages[0].feature_lists.feature_list.get(key)
                if steps is None and not optional:
                    raise ValueError(f"the feature list {key!r} is missing; set allow_missing")
                features = [] if steps is None else steps.feature
            else:
                features = [own.get(key) for own in maps]
            rows = [examples.values_of(feature, key, dtype) for feature in features]
            is_single = not serialized.ndim and form not in (_STEPS, _SPARSE_STEPS)
            if form in (_SPARSE, _SPARSE_STEPS):
                indices, values, size = examples.sparse(rows, dtype)
                results += [indices[:, int(is_single) :], values, size[int(is_single) :]]
            else:
                gather: Any = examples.padded if form == _PADDED else examples.fixed
                dense = gather(rows, key, dtype, shape, default)
                results.append(dense[0, ...] if is_single else dense)
        return results if len(results) > 1 else results[0]


def _specs(field: _Field, batch: Shape) -> Iterator[Spec]:
    _, form, dtype, shape, _ = field
    batch = (None,) if form in (_STEPS, _SPARSE_STEPS) else batch
    if form in (_SPARSE, _SPARSE_STEPS):
        rank = None if batch is None else len(batch) + 1
        yield from (Spec(dtypes.int64, (None, rank)), Spec(dtype, (None,)))
        yield Spec(dtypes.int64, (rank,))
    else:
        yield Spec(dtype, None if batch is None else (*batch, *[None] * (form == _PADDED), *shape))


def _field(key: str, feature: Any, in_list: bool) -> tuple[_Field, Any]:
    """With its default. Raises TypeError or ValueError."""
    kinds: tuple[Any, ...] = (
        FixedLenSequenceFeature,
        VarLenFeature,
        *[FixedLenFeature] * (not in_list),
    )
    if not isinstance(key, str) or not issubclass(type(feature), kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"each feature must be a name and a {names}; got {key!r}: {feature!r}")
    dtype = dtypes.as_dtype(feature.dtype)
    if dtype not in (dtypes.float32, dtypes.int64, dtypes.string):
        raise TypeError(
            f"{key!r} must be float32, int64 or string, not {dtype.name}; cast it later"
        )
    if isinstance(feature, VarLenFeature):
        return (key, _SPARSE_STEPS if in_list else _SPARSE, dtype, (), True), None
    shape, default = all_known(as_shape(feature.shape)), feature.default_value
    if shape is None:
        raise ValueError(
            f"the shape of {key!r} must be known; got {feature.shape!r}. "
            "For any number of values, use FixedLenSequenceFeature or VarLenFeature"
        )
    if isinstance(feature, FixedLenFeature):
        return (key, _FIXED, dtype, shape, default is not None), default
    if in_list:
        warn_ignored("one sequence needs no padding", default_value=default is not None)
        return (key, _STEPS, dtype, shape, bool(feature.allow_missing)), None
    if not feature.allow_missing or 0 in shape:
        raise ValueError(f"{key!r} needs allow_missing=True in an Example, and a shape with no 0")
    zero = b"" if dtype is dtypes.string else np.zeros((), dtype.numpy)
    return (key, _PADDED, dtype, shape, True), zero if default is None else default


def _parse(
    message: str, serialized: Any, rank: int | None, name: str | None, *groups: Any
) -> list[dict[str, Any]]:
    """A dict of results for the features, and one for the feature lists if those are given."""
    if not all(isinstance(group, Mapping) for group in groups) or not any(groups):
        raise ValueError(f"give a dict with at least one feature; got {groups[0]!r}")
    found = [_field(key, own[key], bool(at)) for at, own in enumerate(groups) for key in own]
    with name_scope(name, f"Parse{message}", [serialized]) as scope:
        tensor = convert_to_tensor(serialized, dtypes.string, "serialized")
        if rank is not None:
            if tensor.spec.rank not in (None, rank):
                raise ValueError(f"serialized must be one string; got {tensor.spec}")
            tensor = reshape(tensor, []) if tensor.spec.rank is None else tensor
        defaults = [
            convert_to_tensor(default, field[2], "default")
            for field, default in found
            if _has_default(field)
        ]
        op = ParseExample(message, tuple(field for field, _ in found))
        outputs: Iterator[Tensor] = iter(add_node(op, [tensor, *defaults], scope).outputs)

    def result(feature: Any) -> Any:
        if isinstance(feature, VarLenFeature):
            return SparseValues(next(outputs), next(outputs), next(outputs))
        return next(outputs)

    return [{key: result(feature) for key, feature in group.items()} for group in groups]


def parse_example(
    serialized: Any, features: Mapping[str, Any], name: str | None = None, example_names: Any = None
) -> dict[str, Any]:
    """The `features` of a vector of serialized Examples, each with a first axis for the batch.

    A step raises InvalidArgumentError for a feature that is missing, or of another type or size.
    """
    warn_ignored("an error gives the example's index", example_names=example_names is not None)
    return _parse("Example", serialized, None, name, features)[0]


def parse_single_example(
    serialized: Any, features: Mapping[str, Any], name: str | None = None, example_names: Any = None
) -> dict[str, Any]:
    """`parse_example` for one string, with no axis for the batch."""
    warn_ignored("an error gives the feature's key", example_names=example_names is not None)
    return _parse("Example", serialized, 0, name, features)[0]


def parse_single_sequence_example(
    serialized: Any,
    context_features: Mapping[str, Any] | None = None,
    sequence_features: Mapping[str, Any] | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A `SequenceExample`'s context, and its feature lists, each with a first axis of steps."""
    warn_ignored("an error gives the feature's key", example_name=example_name is not None)
    groups = context_features or {}, sequence_features or {}
    context, lists = _parse("SequenceExample", serialized, 0, name, *groups)
    return context, lists
