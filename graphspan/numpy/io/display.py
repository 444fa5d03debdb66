"""Arrays as text and as pictures, from only the elements that NumPy would print."""

import contextlib
import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphspan._wording import clipped
from graphspan.graph import hooks
from graphspan.graph.tensor import Tensor
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import apply
from graphspan.numpy.deferred.recording import untraced
from graphspan.numpy.deferred.traces import NeedsValues, current, using
from graphspan.numpy.deferred.values import Value
from graphspan.ops.array.joining import concat
from graphspan.session.steps.stored import Stored
from graphspan.sharding.layout import Layout
from graphspan.tracing.plan import TensorLayout

__all__ = ["array2string", "array_repr", "array_str"]

_PREFIX = "Array("
_IMPLIED_DTYPES = np.dtype(bool), np.dtype(int), np.dtype(float), np.dtype(complex)
# To find out how a view lies, the workers have to store it. A larger one is not worth that.
_MAX_STORED_VIEW_BYTES = 64 << 20


class _Glimpse(NamedTuple):
    """What is needed to show an Array."""

    # It prints as the whole does, under `print_options`.
    corners: NDArray[Any]
    is_summary: bool
    # The Array's own value, or else its base's, which has been computed.
    value: Value
    is_of_base: bool

    def print_options(self) -> contextlib.AbstractContextManager[Any]:
        """Those under which NumPy leaves out the middle, though `corners` is small."""
        return np.printoptions(threshold=0) if self.is_summary else contextlib.nullcontext()

    @property
    def layout(self) -> Layout | None:
        """That of `value`, if it is on a mesh."""
        data = self.value.data
        return data.place.layout() if type(data) is Stored else None


def _glimpse(array: Array, threshold: Any = None, edgeitems: int | None = None) -> _Glimpse:
    """It takes one step, and raises what a fetch would."""
    settings = np.get_printoptions()
    edge = settings["edgeitems"] if edgeitems is None else edgeitems
    limit = settings["threshold"] if threshold is None else threshold
    is_summary = bool(array.ndim) and array.size > limit
    is_of_base = bool(array._view) and array.nbytes > _MAX_STORED_VIEW_BYTES
    value = untraced(array._read())
    held = untraced(current(array._buffer).value) if is_of_base else value
    with using(None):
        shown = Array._of(value)
        if is_summary and not value.is_on_client:
            shown = apply(functools.partial(_corners, edge), shown)
        del value
        return _Glimpse(shown._fetch(), is_summary, held, is_of_base)


def _corners(edge: int, x: Tensor) -> Tensor:
    """A long axis keeps one element more than is printed, so that NumPy still writes "..."."""
    for axis, length in enumerate(x.spec.shape or ()):
        if (length or 0) > 2 * edge + 1:
            before = (slice(None),) * axis
            x = concat([x[(*before, slice(edge))], x[(*before, slice(-edge - 1, None))]], axis)
    return x


def _glimpse_or_state(array: Array) -> _Glimpse | str:
    """A `_glimpse`, or the reason why the Array has no data to show."""
    try:
        return _glimpse(array)
    except NeedsValues:
        return "traced"
    except Exception as error:
        if array._buffer.mark is not None and isinstance(error, TypeError):
            return "traced"
        if array._session is not None and array._session._closed:
            return "session closed"
        problem = str(error).partition("\n")[0]
        return f"failed with {type(error).__name__}: {clipped(problem, 200)}"


def _as_repr(array: Array, seen: _Glimpse | str, width: int | None = None, **digits: Any) -> str:
    """`digits` are the `precision` and `suppress_small` of `np.array_repr`."""
    shape, dtype = f"shape={array.shape}", f"dtype={array.dtype}"
    if isinstance(seen, str):
        return f"{_PREFIX}<{seen}>, {shape}, {dtype})"
    width = np.get_printoptions()["linewidth"] if width is None else width
    with seen.print_options():
        text = _PREFIX + np.array2string(
            seen.corners, width, separator=", ", prefix=_PREFIX, suffix=")", **digits
        )
    facts = [shape] if seen.is_summary or (not array.size and array.shape != (0,)) else []
    facts += [] if array.size and array.dtype in _IMPLIED_DTYPES else [dtype]
    groups = [", ".join(facts)] if facts else []
    layout = seen.layout
    if layout is not None and any(layout.mesh._sizes[cut.along] > 1 for cut in layout.cuts):
        groups.append(f"{'base_' * seen.is_of_base}sharding={layout.sharding()}")
    for group in groups:
        fits = len(text.rpartition("\n")[2]) + len(f", {group})") <= width
        text += f", {group}" if fits else f",\n{' ' * len(_PREFIX)}{group}"
    return f"{text})"


def _repr(array: Array) -> str:
    return _as_repr(array, _glimpse_or_state(array))


def _str(array: Array) -> str:
    if isinstance(seen := _glimpse_or_state(array), str):
        return _as_repr(array, seen)
    with seen.print_options():
        return str(seen.corners)


def _html(array: Array) -> str | None:
    """None, which makes a notebook show the `repr`, unless it is on several devices."""
    seen = _glimpse_or_state(array)
    if isinstance(seen, str) or (layout := seen.layout) is None or layout.mesh.size < 2:
        return None
    dtype, shape = seen.value.kind
    name = f"A view {array.shape} into an Array" if seen.is_of_base else "Array"
    ranges = {cut.axis: cut.ranges for cut in layout.cuts}
    drawn = TensorLayout(
        name, layout.sharding(), dtype.name, shape, ranges, (), seen.value.data.place.devices, ""
    )
    from graphspan.tracing.report.layouts import array_card

    with seen.print_options():
        return array_card(drawn, str(seen.corners))


@implements(np.array2string)
def array2string(a: Any, *args: Any, **options: Any) -> str:
    """As `numpy.array2string`."""
    if not isinstance(a, Array):
        return str(np.array2string(a, *args, **options))
    seen = _glimpse(a, options.get("threshold"), options.get("edgeitems"))
    own: dict[str, Any] = {"threshold": 0} if seen.is_summary else {}
    return str(np.array2string(seen.corners, *args, **options | own))


@implements(np.array_repr)
def array_repr(
    arr: Any,
    max_line_width: int | None = None,
    precision: int | None = None,
    suppress_small: bool | None = None,
) -> str:
    """As `numpy.array_repr`."""
    if not isinstance(arr, Array):
        return np.array_repr(arr, max_line_width, precision, suppress_small)
    digits = {"precision": precision, "suppress_small": suppress_small}
    return _as_repr(arr, _glimpse(arr), max_line_width, **digits)


@implements(np.array_str)
def array_str(
    a: Any,
    max_line_width: int | None = None,
    precision: int | None = None,
    suppress_small: bool | None = None,
) -> str:
    """As `numpy.array_str`."""
    if not isinstance(a, Array):
        return np.array_str(a, max_line_width, precision, suppress_small)
    seen = _glimpse(a)
    with seen.print_options():
        return np.array_str(seen.corners, max_line_width, precision, suppress_small)


hooks.arrays.update(repr=_repr, str=_str, html=_html)
