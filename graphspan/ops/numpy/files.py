"""Reading and writing the files of Arrays, each device its own part. The first input is a path."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence

import numpy as np

from graphspan import errors
from graphspan.graph.op import Array, ArrayModule, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.arguments import Ints
from graphspan.ops.base.waiting import BlockingOp, Waiter, Waiting, WaitingOp
from graphspan.ops.io.formats import (
    DTYPES,
    Header,
    chunk_blocks,
    format_of,
    open_zarr,
    read_header,
    reading_zarr,
)
from graphspan.ops.io.npy import file_error
from graphspan.sharding.boxes import Box, shape_of
from graphspan.sharding.rules import Part, Rule, Shard, Specs, Via, numbered

_MAX_RANK = 64
_DONE = Spec(dtypes.bool, ())


def _name(path: Array) -> str:
    return os.fsdecode(path.item())


@register_op("gs.ReadHeader")
class ReadHeader(BlockingOp):
    """For a file that the client cannot see. See `decoded`."""

    def infer(self, path: Spec) -> Spec:
        return Spec(dtypes.int64, (4 + _MAX_RANK,))

    def kernel(self, xp: ArrayModule, path: Array) -> Array:
        is_zarr, dtype, is_fortran, shape = read_header(_name(path))
        fields = [is_zarr, DTYPES.index(dtype), is_fortran, len(shape), *shape]
        return np.array(fields + [0] * (_MAX_RANK - len(shape)), np.int64)

    @staticmethod
    def decoded(result: Array) -> Header:
        """What the op has read."""
        is_zarr, dtype, is_fortran, rank, *shape = result.tolist()
        return Header(bool(is_zarr), DTYPES[dtype], bool(is_fortran), tuple(shape[:rank]))


@register_op("gs.LoadZarr")
class LoadZarr(WaitingOp):
    dtype: dtypes.DType
    shape: Ints
    box: Box

    cpu_only = True
    steps_awaited = 0

    def infer(self, path: Spec) -> Spec:
        return Spec(self.dtype, shape_of(self.box))

    def run(self, waiter: Waiter, *inputs: Array) -> Waiting[Sequence[Array]]:
        return [(yield from waiter.call(self._read, waiter, *inputs))]

    def _read(self, waiter: Waiter, path: Array) -> Array:
        stored = open_zarr(name := _name(path))
        if stored.shape != self.shape:
            raise ValueError(f"{name} has the shape {stored.shape} here, not {self.shape}")
        result = waiter.empty(shape_of(self.box), self.dtype.numpy)
        for in_file, in_part in chunk_blocks(self.box, stored.chunks, result.itemsize):
            waiter.check_alive()
            with reading_zarr(name):
                result[in_part] = stored[in_file]
        return result

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def local(shard: Shard) -> Part:
            box = tuple(shard.range(axis) or span for axis, span in enumerate(self.box))
            return shard.emit(dataclasses.replace(self, box=box), *shard.inputs)

        return Rule([], [numbered(outputs[0])], local=local)


def draft_name(path: str, token: str) -> str:
    """Where a file is written until it is whole: beside it, or beside what it is a link to."""
    return os.path.join(os.path.dirname(os.path.realpath(path)), f".graphspan-{token}.part")


@contextlib.contextmanager
def _drafting(path: Array, token: Array) -> Iterator[str]:
    try:
        yield draft_name(_name(path), _name(token))
    except OSError as error:
        remedy = "choose a folder that has room, and that all the workers can write to."
        raise file_error(f"cannot write {_name(path)}", error, remedy) from None


@register_op("gs.BeginFile")
class BeginFile(BlockingOp):
    """Makes the draft that its second input, a token, stands for."""

    is_zarr: bool
    dtype: dtypes.DType
    is_fortran: bool
    shape: Ints
    chunks: Ints

    def infer(self, path: Spec, token: Spec) -> Spec:
        return _DONE

    def kernel(self, xp: ArrayModule, path: Array, token: Array) -> Array:
        header = Header(self.is_zarr, self.dtype.numpy, self.is_fortran, self.shape)
        with _drafting(path, token) as draft:
            format_of(self.is_zarr).create(draft, header, self.chunks)
        return np.array(True)


@register_op("gs.WriteFile")
class WriteFile(BlockingOp):
    """Writes its last input to a draft, as this box of whole chunks. Each chunk has one writer.

    The result has no elements. It has an axis for each of the input's, so that an input which is
    split where the file has one chunk is split anew along another axis, and is not gathered.
    """

    is_zarr: bool
    shape: Ints
    chunks: Ints
    box: Box
    # Another device has the same part, and writes it.
    is_copy: bool = False

    def infer(self, path: Spec, token: Spec, x: Spec) -> Spec:
        return Spec(dtypes.bool, self._counts())

    def _counts(self) -> Ints:
        pairs = zip(shape_of(self.box), self.chunks, strict=True)
        return *[-(-length // chunk) for length, chunk in pairs], 0

    def kernel(self, xp: ArrayModule, path: Array, token: Array, x: Array) -> Array:
        if x.size and not self.is_copy:
            with _drafting(path, token) as draft:
                if not os.path.exists(draft):
                    raise errors.NotFoundError(
                        message=f"the workers do not share the folder of {_name(path)}.",
                        remedy="save to a file system that all their hosts have.",
                    )
                format_of(self.is_zarr).write(draft, self.shape, self.box, np.asarray(x))
        return np.empty(self._counts(), bool)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        labels = [axis if n > self.chunks[axis] else None for axis, n in enumerate(self.shape)]
        axes = [None if axis is None else self._in_chunks(axis) for axis in labels]

        def local(shard: Shard) -> Part:
            box = list(self.box)
            for axis, via in enumerate(axes):
                if via is not None and (span := shard.range(axis)):
                    start, stop = via.needs(*span)
                    box[axis] = box[axis][0] + start, box[axis][0] + stop
            is_copy = shard not in shard.peers()[0].peers(*range(len(box) + 1))
            own = dataclasses.replace(self, box=tuple(box), is_copy=is_copy)
            return shard.emit(own, *shard.inputs)

        return Rule([None, None, axes], [[*labels, None]], local=local)

    def _in_chunks(self, axis: int) -> Via:
        length, chunk = shape_of(self.box)[axis], self.chunks[axis]
        return Via(
            axis,
            lambda start, stop: (min(start * chunk, length), min(stop * chunk, length)),
            lambda at: -(-at // chunk),
        )


@register_op("gs.EndFile")
class EndFile(BlockingOp):
    """Gives a draft its name if it `is_whole`, and otherwise removes it."""

    is_zarr: bool
    is_whole: bool

    def infer(self, path: Spec, token: Spec) -> Spec:
        return _DONE

    def kernel(self, xp: ArrayModule, path: Array, token: Array) -> Array:
        with _drafting(path, token) as draft:
            if self.is_whole:
                format_of(self.is_zarr).replace(draft, os.path.realpath(_name(path)))
            else:
                format_of(self.is_zarr).discard(draft)
        return np.array(True)
