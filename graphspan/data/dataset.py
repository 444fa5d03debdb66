"""Datasets: descriptions of sequences of elements."""

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from graphspan._absent import explainer
from graphspan.data import structure
from graphspan.data.function import Traced, trace
from graphspan.data.iterator import Iterator
from graphspan.data.stages import Argument, StageNode, add_stage, argument, scalar, stage_scope
from graphspan.data.structure import ElementType, HasElements
from graphspan.graph import nest
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import format_shape
from graphspan.graph.user_code import warn, warn_once
from graphspan.ops.base.core import is_tensor
from graphspan.ops.io import datasets
from graphspan.ops.io.inputs.files import as_names, working_folder
from graphspan.ops.io.inputs.record_datasets import ListFiles
from graphspan.ops.io.inputs.sparse import SparseValues
from graphspan.ops.io.py_func import pickled
from graphspan.ops.random.distributions import node_seed


class Dataset(HasElements):
    """A sequence of elements, each a tensor or nested tuples and dicts of tensors.

    Begin with one of the static methods. Every other method returns a new dataset, and nothing is
    computed until a step reads from an iterator. Counts may be numbers or scalar tensors.
    """

    def __init__(self, stage: StageNode, element: ElementType) -> None:
        self._stage = stage
        self._element = element

    # Sources

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> "Dataset":
        """A dataset with `tensors` as its one element."""
        return _from_values(datasets.Tensors(()), tensors, name)

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> "Dataset":
        """A dataset of the rows of `tensors`, which all have the same first dimension."""
        whole = _from_values(datasets.TensorSlices(()), tensors, name)
        shapes = [shape for shape in whole._element.shapes if shape is not None]
        if () in shapes or len({shape[0] for shape in shapes} - {None}) > 1:
            raise ValueError(
                "all components must have the same first dimension; "
                f"got {', '.join(map(format_shape, shapes))}"
            )
        return Dataset(whole._stage, whole._element.reshaped(lambda shape: shape[1:]))

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Sequence[Any] | None = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> "Dataset":
        """A dataset of what `generator(*args)` yields, converted to `output_types`.

        `output_signature`, a `TensorSpec` for each component, can take the place of the types and
        shapes. The function is shipped like that of a `py_func`, and called anew for each pass.
        """
        if not callable(generator):
            raise TypeError(f"generator must be a function that makes one; got {generator!r}")
        if output_signature is None and output_types is None:
            raise TypeError("from_generator needs output_signature or output_types")
        if output_signature is None:
            element = structure.from_types(output_types, output_shapes)
        elif output_types is None and output_shapes is None:
            element = structure.from_signature(output_signature)
        else:
            raise TypeError("give either output_signature, or output_types and output_shapes")
        values = [] if args is None else list(args)
        with stage_scope(name, "GeneratorDataset", values) as scope:
            outline = structure.plain(element.structure)
            code = pickled(functools.partial(_begin_pass, generator, outline))
            arguments = [Argument(code, True), *(argument(value, "args") for value in values)]
            op = datasets.Generated((), element.dtypes, element.shapes)
            return Dataset(add_stage(op, scope, [], arguments), element)

    @staticmethod
    def range(*args: Any, output_type: Any = dtypes.int64, name: str | None = None) -> "Dataset":
        """A dataset of numbers: `range(stop)`, or `range(start, stop[, step])`, as in Python."""
        if not 1 <= len(args) <= 3:
            raise ValueError(f"range takes one to three numbers; got {len(args)}")
        dtype = dtypes.as_dtype(output_type)
        if not (dtype.is_integer or dtype.is_floating):
            raise TypeError(f"output_type must be a type of number; got {dtype.name}")
        bounds = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
        with stage_scope(name, "RangeDataset", args) as scope:
            arguments = list(map(scalar, bounds, ("start", "stop", "step")))
            stage = add_stage(datasets.Range((), dtype), scope, [], arguments)
        return Dataset(stage, ElementType(None, (dtype,), ((),)))

    @staticmethod
    def list_files(
        file_pattern: Any, shuffle: bool | None = None, seed: Any = None, name: str | None = None
    ) -> "Dataset":
        """A dataset of the names that fit a pattern such as `data/*.png`, or any of several.

        The pipeline's task looks for them at each pass. They are shuffled, or with
        `shuffle=False` sorted. A step raises NotFoundError if there are none.
        """
        with stage_scope(name, "list_files", [file_pattern]) as scope:
            patterns = argument(as_names(file_pattern), "file_pattern", dtypes.string)
            stage = add_stage(ListFiles((), working_folder()), scope, [], [patterns])
        names = Dataset(stage, ElementType(None, (dtypes.string,), ((),)))
        return names.shuffle(sys.maxsize, seed) if shuffle is None or shuffle else names

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> "Dataset":
        """A dataset whose elements nest like the datasets given. It ends with the shortest."""
        if bool(args) == (datasets is not None):
            raise TypeError("zip takes datasets either as its arguments or as `datasets`")
        given = datasets if not args else args[0] if len(args) == 1 else args
        return _zip(tuple(given) if isinstance(given, list) else given, name)

    # Transformations

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """Replace each element by what `map_func` builds from it. A tuple is unpacked for it.

        Outer tensors that it uses are evaluated when the iterator is initialised, and variables at
        each call. `num_parallel_calls` threads make calls ahead of demand. The order is always
        kept, so `deterministic=False` only warns.
        """
        if deterministic is not None and not deterministic:
            warn_once("deterministic=False has no effect: map always keeps the order of elements")
        with self._scope(name, "MapDataset") as scope:
            traced = trace(map_func, "map_func", self._element)
            parallel = 1 if num_parallel_calls is None else num_parallel_calls
            return Dataset(self._call(datasets.Map, scope, traced, parallel), traced.result)

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> "Dataset":
        """Keep the elements for which `predicate`, a function as for `map`, gives True."""
        with self._scope(name, "FilterDataset") as scope:
            traced = trace(predicate, "predicate", self._element)
            outline, types, shapes = traced.result
            if outline is not None or types[0] is not dtypes.bool or shapes[0]:
                raise ValueError(f"predicate must return one scalar bool; got {traced.result}")
            return Dataset(self._call(datasets.Filter, scope, traced, 1), self._element)

    def batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """Stack each `batch_size` elements. The last batch may be smaller, unless it is dropped.

        Batches are made one at a time and in order, so `num_parallel_calls` and
        `deterministic=False` only warn.
        """
        if num_parallel_calls is not None:
            warn("num_parallel_calls of batch has no effect; follow it with prefetch")
        if deterministic is not None and not deterministic:
            warn("deterministic=False has no effect: batch always keeps the order of the elements")
        if structure.holds(self._element.structure, SparseValues):
            raise TypeError(
                "cannot batch what a VarLenFeature gives; batch the records and then use "
                "parse_example, or first use sparse.to_dense"
            )
        with self._scope(name, "BatchDataset") as scope:
            size = scalar(batch_size, "batch_size")
            drop = scalar(drop_remainder, "drop_remainder", dtypes.bool)
            stage = self._add(datasets.Batch(self._ids), scope, size, drop)
        known = size.tensor.spec.value
        fixed = drop.tensor.spec.value and known is not None and known > 0
        rows = int(known) if fixed else None
        return Dataset(stage, self._element.reshaped(lambda shape: (rows, *shape)))

    def shuffle(
        self,
        buffer_size: Any,
        seed: Any = None,
        reshuffle_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """Draw each element at random from the next `buffer_size`.

        Each pass of a `repeat` has another order, unless `reshuffle_each_iteration` is False. With
        a seed, here or for the graph, each initialisation gives the same sequence. `seed` may be
        a tensor, which is read when the iterator is initialised.
        """
        with self._scope(name, "ShuffleDataset") as scope:
            reshuffle = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
            inputs = [scalar(buffer_size, "buffer_size")]
            if is_tensor(seed):
                inputs.append(scalar(seed, "seed"))
                seed = 0
            op = datasets.Shuffle(self._ids, node_seed(seed), reshuffle)
            return Dataset(self._add(op, scope, *inputs), self._element)

    def repeat(self, count: Any = None, name: str | None = None) -> "Dataset":
        """Pass over the dataset `count` times; for ever with None or -1."""
        return self._then(datasets.Repeat(self._ids), name, count=-1 if count is None else count)

    def take(self, count: Any, name: str | None = None) -> "Dataset":
        """Keep the first `count` elements; all with -1."""
        return self._then(datasets.Take(self._ids), name, count=count)

    def skip(self, count: Any, name: str | None = None) -> "Dataset":
        """Drop the first `count` elements; all with -1."""
        return self._then(datasets.Skip(self._ids), name, count=count)

    def shard(self, num_shards: Any, index: Any, name: str | None = None) -> "Dataset":
        """Keep every `num_shards`-th element, beginning with the one at `index`."""
        return self._then(datasets.Shard(self._ids), name, num_shards=num_shards, index=index)

    def prefetch(self, buffer_size: Any, name: str | None = None) -> "Dataset":
        """Keep up to `buffer_size` elements ready, from the first step that asks for one."""
        size = datasets.AUTOTUNE if buffer_size is None else buffer_size
        return self._then(datasets.Prefetch(self._ids), name, buffer_size=size)

    def apply(self, transformation_func: Callable[["Dataset"], "Dataset"]) -> "Dataset":
        """Return `transformation_func(self)`, so that it can stand in a chain of methods."""
        return _checked(transformation_func(self), "what transformation_func returns")

    # Reading

    def make_one_shot_iterator(self) -> Iterator:
        """An iterator that needs no initialising, and makes one pass in each session.

        Raises ValueError if the dataset depends on a placeholder, a variable or another node with
        state outside its own functions.
        """
        return Iterator(self._stage, self._element, one_shot=True)

    def make_initializable_iterator(self, shared_name: str | None = None) -> Iterator:
        """An iterator that starts, or starts again, when its `initializer` runs.

        Each session has its own position, so a `shared_name` only warns.
        """
        if shared_name:
            warn("shared_name has no effect: each session has its own position in a dataset")
        return Iterator(self._stage, self._element, one_shot=False)

    def __iter__(self) -> Any:
        raise RuntimeError(
            "a dataset has no elements until a step runs; "
            "fetch make_one_shot_iterator(dataset).get_next() with Session.run"
        )

    if not TYPE_CHECKING:
        __getattr__ = staticmethod(explainer("graphspan.data.Dataset", kind="class"))

    def __repr__(self) -> str:
        return f"<graphspan.data.Dataset {self._stage.node.name!r} {self._element}>"

    @property
    def _ids(self) -> tuple[int]:
        return (self._stage.node._id,)

    def _scope(self, name: str | None, default: str) -> AbstractContextManager[str]:
        return stage_scope(name, default, [self._stage.node])

    def _add(self, op: datasets.Stage, scope: str, *arguments: Argument) -> StageNode:
        return add_stage(op, scope, [self._stage], arguments)

    def _then(self, op: datasets.Stage, name: str | None, **counts: Any) -> "Dataset":
        with self._scope(name, op.type) as scope:
            arguments = [scalar(value, role) for role, value in counts.items()]
            return Dataset(self._add(op, scope, *arguments), self._element)

    def _call(
        self, kind: type[datasets.Map | datasets.Filter], scope: str, traced: Traced, parallel: Any
    ) -> StageNode:
        arguments = [*traced.captured, scalar(parallel, "num_parallel_calls")]
        op = kind(self._ids, *traced.fields)
        return add_stage(op, scope, [self._stage], arguments, traced.variables)


def _from_values(op: datasets.Stage, tensors: Any, name: str | None) -> Dataset:
    outline, values = structure.split(tensors, "tensors")
    with stage_scope(name, op.type, values) as scope:
        arguments = [argument(value, "component") for value in values]
        stage = add_stage(op, scope, [], arguments)
    return Dataset(stage, structure.from_tensors(outline, [tensor for tensor, _ in arguments]))


def _zip(given: Any, name: str | None) -> Dataset:
    outline, values = structure.split(given, "datasets")
    parts = [_checked(value, "each input of zip") for value in values]
    stages = [part._stage for part in parts]
    with parts[0]._scope(name, "ZipDataset") as scope:
        stage = add_stage(datasets.Zip(tuple(s.node._id for s in stages)), scope, stages, [])
    element = ElementType(
        nest.pack_as(outline, [part._element.structure for part in parts]),
        tuple(dtype for part in parts for dtype in part._element.dtypes),
        tuple(shape for part in parts for shape in part._element.shapes),
    )
    return Dataset(stage, element)


def _begin_pass(generator: Callable[..., Iterable[Any]], outline: Any, *args: Any) -> Any:
    """Runs on the worker. Returns the user's iterator, and what splits an item into its leaves."""
    return iter(generator(*args)), functools.partial(structure.leaves, outline)


def _checked(value: Any, role: str) -> Dataset:
    if not isinstance(value, Dataset):
        raise TypeError(f"{role} must be a Dataset; got {value!r}")
    return value


def make_one_shot_iterator(dataset: Dataset) -> Iterator:
    """See `Dataset.make_one_shot_iterator`."""
    return _checked(dataset, "dataset").make_one_shot_iterator()


def make_initializable_iterator(dataset: Dataset, shared_name: str | None = None) -> Iterator:
    """See `Dataset.make_initializable_iterator`."""
    return _checked(dataset, "dataset").make_initializable_iterator(shared_name)


def get_output_types(dataset_or_iterator: Dataset | Iterator) -> Any:
    """The dtype of each component, in the structure of an element."""
    return dataset_or_iterator.output_types


def get_output_shapes(dataset_or_iterator: Dataset | Iterator) -> Any:
    """The static shape of each component, in the structure of an element."""
    return dataset_or_iterator.output_shapes
