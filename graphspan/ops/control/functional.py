"""Loops over the rows of tensors: `map_fn`, `scan`, `foldl` and `foldr`."""

from collections.abc import Callable
from typing import Any

from graphspan.graph import nest
from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import merge_shapes
from graphspan.ops.array import shapes
from graphspan.ops.base.arguments import renamed
from graphspan.ops.base.core import convert_to_tensor
from graphspan.ops.base.rules import check_min_rank
from graphspan.ops.control.control_flow import while_loop
from graphspan.ops.control.tensor_array import TensorArray
from graphspan.ops.indexing.gathering import gather


class _Rows:
    """The tensors of `elems`, which are walked together along their first axis."""

    def __init__(self, function: Any, elems: Any, reverse: bool = False) -> None:
        if not callable(function):
            raise TypeError(f"fn must be a function; got {function!r}")
        self._structure, self._reverse = elems, reverse
        self._length: tuple[int | None, ...] | None = (None,)
        self.tensors = []
        for leaf in nest.flatten(elems):
            tensor = convert_to_tensor(leaf, name="elems")
            check_min_rank(tensor.spec.shape, 1, "each of elems")
            self._length = merge_shapes(self._length, tensor.spec.shape and tensor.spec.shape[:1])
            # It reads a variable once, and makes the gradient dense once, after the loop.
            self.tensors.append(shapes.ensure_shape(tensor, None))
        if not self.tensors:
            raise ValueError("elems must hold at least one tensor")
        self.count = shapes.shape(self.tensors[0])[0]

    def index(self, turn: Any) -> Any:
        return self.count - 1 - turn if self._reverse else turn

    def row(self, turn: Any) -> Any:
        index = self.index(turn)
        return nest.pack_as(self._structure, [gather(tensor, index) for tensor in self.tensors])

    def write(self, arrays: list[TensorArray], turn: Any, like: Any, row: Any) -> list[TensorArray]:
        if not nest.same_structure(like, row):
            raise ValueError(f"fn must return the structure of {like}; got {row}")
        pairs = zip(arrays, nest.flatten(row), strict=True)
        return [array.write(self.index(turn), value) for array, value in pairs]

    def stack(self, arrays: list[TensorArray], like: Any) -> Any:
        results = [array.stack() for array in arrays]
        for result in results:
            if result.spec.shape is not None:
                result.set_shape((*(self._length or ()), *result.spec.shape[1:]))
        return nest.pack_as(like, results)

    def start(self, initializer: Any) -> tuple[int, Any]:
        """The first turn of an accumulation, and the value before it."""
        if initializer is None:
            return 1, self.row(0)
        return 0, nest.map_structure(convert_to_tensor, initializer)

    def loop(self, body: Callable[..., Any], initial: tuple[Any, ...], *options: Any) -> Any:
        window, back_prop, swap_memory = options
        return while_loop(
            lambda turn, *_: turn < self.count, body, initial, None, window, back_prop, swap_memory
        )[-1]


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """`fn` of each row of `elems`, stacked. Both may be nests of tensors.

    `dtype` has the structure and dtypes of the result, where those differ from the input's.
    """
    dtype = renamed("fn_output_signature", fn_output_signature, "dtype", dtype)
    with name_scope(name, "map", nest.flatten(elems)):
        rows = _Rows(fn, elems)
        like = nest.pack_as(elems, rows.tensors) if dtype is None else dtype
        kinds = [
            leaf if isinstance(leaf, type) else getattr(leaf, "dtype", leaf)
            for leaf in nest.flatten(like)
        ]
        arrays = [TensorArray(kind, rows.count, infer_shape=infer_shape) for kind in kinds]

        def body(turn: Tensor, arrays: list[TensorArray]) -> tuple[Any, ...]:
            return turn + 1, rows.write(arrays, turn, like, fn(rows.row(turn)))

        options = parallel_iterations or 10, back_prop, swap_memory
        return rows.stack(rows.loop(body, (0, arrays), *options), like)


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Every value of `total = fn(total, row)` over the rows of `elems`, stacked.

    The total starts as `initializer`, or else as the first row. `reverse` walks from the last row.
    """
    with name_scope(name, "scan", nest.flatten(elems)):
        rows = _Rows(fn, elems, reverse)
        first, start = rows.start(initializer)
        leaves = nest.flatten(start)
        arrays = [TensorArray(leaf.dtype, rows.count, infer_shape=infer_shape) for leaf in leaves]
        if first:
            arrays = rows.write(arrays, 0, start, start)

        def body(turn: Tensor, total: Any, arrays: list[TensorArray]) -> tuple[Any, ...]:
            total = fn(total, rows.row(turn))
            return turn + 1, total, rows.write(arrays, turn, start, total)

        options = parallel_iterations, back_prop, swap_memory
        return rows.stack(rows.loop(body, (first, start, arrays), *options), start)


def foldl(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """The last total of `scan`."""
    with name_scope(name, "foldl", nest.flatten(elems)):
        return _fold(fn, _Rows(fn, elems), initializer, parallel_iterations, back_prop, swap_memory)


def foldr(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """`foldl`, from the last row to the first."""
    with name_scope(name, "foldr", nest.flatten(elems)):
        rows = _Rows(fn, elems, reverse=True)
        return _fold(fn, rows, initializer, parallel_iterations, back_prop, swap_memory)


def _fold(fn: Callable[[Any, Any], Any], rows: _Rows, initializer: Any, *options: Any) -> Any:
    def body(turn: Tensor, total: Any) -> tuple[Any, ...]:
        return turn + 1, fn(total, rows.row(turn))

    return rows.loop(body, rows.start(initializer), *options)
