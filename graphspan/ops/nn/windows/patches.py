"""The kernels of convolution: matrix products of the filters with patches of the input.

Patches are copied out a block of output pixels at a time, so scratch memory does not grow with the
batch or the image. Pointwise filters need no copy.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from graphspan.graph.op import Array, ArrayModule
from graphspan.native import windows
from graphspan.ops.base.accumulation import accumulator, dot_products, narrowed
from graphspan.ops.linalg.blas import product
from graphspan.ops.nn.windows.geometry import Axis, Slices, zero_padded

# The elements in one block of patches. A CPU's should stay in cache; a GPU's must fill the GPU.
_CPU_BLOCK, _GPU_BLOCK = 1 << 19, 1 << 26
# BLAS packs the filters again for each block, so a block has about this many pixels at least.
_MIN_PIXELS = 1024
# With fewer channels in a group, runs along the image are longer than runs along the channels.
_MIN_CHANNEL_RUN = 8


class Patches:
    """One convolution's layout, and its three products.

    Whatever the memory order, the products see patches as `[group, patch element, pixel]`, filters
    as `[group, filter, patch element]` and results as `[group, filter, pixel]`.
    """

    def __init__(
        self,
        xp: ArrayModule,
        axes: Sequence[Axis],
        batch: int,
        channels: int,
        groups: int,
        channels_last: bool,
    ) -> None:
        self._xp, self._axes, self._groups, self._last = xp, axes, groups, channels_last
        self._depth = channels // groups
        self._window = tuple(axis.window for axis in axes)
        self._pixels = (batch, *(axis.steps for axis in axes))
        self._size = self._depth * math.prod(self._window)
        self._patch_axes = len(axes) + 2
        self._pointwise = all(axis.window == 1 for axis in axes)
        # Whether the patches of one pixel lie together in memory.
        self._by_pixel = channels_last and (self._pointwise or self._depth >= _MIN_CHANNEL_RUN)

    def convolve(self, x: Array, filters: Array, out: Array) -> None:
        """Fill the C-contiguous `out` with the convolution."""
        patches, weights = self._view(x), self._filter_matrices(filters)
        for block in self._blocks():
            columns, target = self._columns(patches, block), self._grouped(out, block)
            if self._last or target.shape[2] == 1:
                self._multiply(weights, columns, _matrices(target))
            else:
                target[...] = self._multiply(weights, columns).reshape(target.shape)

    def filter_gradient(self, x: Array, dy: Array, out: Array) -> None:
        """Fill the C-contiguous `out` with the gradient for the filters."""
        patches, blocks = self._view(x), list(self._blocks())
        wide = accumulator(x.dtype, len(blocks))
        total = out if out.dtype == wide else self._xp.empty(out.shape, wide)
        matrices = self._filter_matrices(total)
        for index, block in enumerate(blocks):
            rows = self._columns(patches, block).swapaxes(1, 2)
            slopes = _matrices(self._grouped(dy, block))
            if index:
                matrices += self._multiply(slopes, rows, transposed=self._last)
            else:
                self._multiply(slopes, rows, matrices)
        narrowed(total, out.dtype, out)

    def input_gradient(self, filters: Array, dy: Array) -> Array:
        """The gradient for the input, which is the transposed convolution of `dy`."""
        xp, weights = self._xp, self._filter_matrices(filters).swapaxes(1, 2)
        batch, channels = self._pixels[0], self._groups * self._depth
        lengths = [axis.before + axis.length + axis.after for axis in self._axes]
        if self._by_pixel:
            padded = xp.moveaxis(xp.zeros((batch, *lengths, channels), dy.dtype), -1, 1)
        else:
            padded = xp.zeros((batch, channels, *lengths), dy.dtype)
        patches = self._windows(padded)
        for block in self._blocks():
            slopes = _matrices(self._grouped(dy, block))
            columns = self._multiply(weights, slopes, transposed=self._by_pixel)
            self._add(patches[(..., *block)], columns)
        dx = padded[(..., *[slice(axis.before, axis.before + axis.length) for axis in self._axes])]
        return xp.ascontiguousarray(xp.moveaxis(dx, 1, -1) if self._last else dx)

    def _add(self, patches: Array, columns: Array) -> None:
        """Patches overlap, but one element of the window is somewhere else in each."""
        if not self._by_pixel and windows.can_move(patches, self._patch_axes):
            windows.add_windows(patches, columns, self._patch_axes)
            return
        columns, before = columns.reshape(patches.shape), (slice(None),) * (1 if self._last else 2)
        for tap in np.ndindex(self._window):
            covered = patches[(*before, *tap)]
            covered += columns[(*before, *tap)]

    def _multiply(self, a: Array, b: Array, out: Array = None, transposed: bool = False) -> Array:
        """`a @ b`. BLAS writes rows, so a result that lies by columns is made as its transpose."""
        if out is not None:
            transposed = self._last
        if not transposed:
            return self._product(a, b, out)
        out = None if out is None else out.swapaxes(1, 2)
        return self._product(b.swapaxes(1, 2), a.swapaxes(1, 2), out).swapaxes(1, 2)

    def _product(self, a: Array, b: Array, out: Array) -> Array:
        if a.dtype.kind == "f":
            return dot_products(self._xp, a, b, out)  # Unlike `product`, it takes a strided `out`.
        if out is None:
            return product(self._xp, a, b)
        out[...] = product(self._xp, a, b)
        return out

    def _blocks(self) -> Iterator[Slices]:
        """Cut the pixels into blocks that are each a run in row-major order."""
        budget = _CPU_BLOCK if self._xp is np else _GPU_BLOCK
        limit = max(budget // (self._groups * self._size), _MIN_PIXELS)
        dims = self._pixels
        if self._pointwise and not self._last:
            limit = max(limit, math.prod(dims[1:]))
        cut = next(axis for axis in range(len(dims)) if math.prod(dims[axis + 1 :]) <= limit)
        count = -(-dims[cut] // (limit // math.prod(dims[cut + 1 :])))
        whole = [slice(0, dim) for dim in dims[cut + 1 :]]
        for outer in itertools.product(*map(range, dims[:cut])):
            for part in range(count):
                run = slice(dims[cut] * part // count, dims[cut] * (part + 1) // count)
                yield (*(slice(index, index + 1) for index in outer), run, *whole)

    def _grouped(self, x: Array, block: Slices) -> Array:
        """A view of part of an image batch, as `[group, channel, batch, *spatial]`."""
        x = self._xp.moveaxis(x, -1, 0) if self._last else x.swapaxes(0, 1)
        return x.reshape(self._groups, -1, *x.shape[1:])[(slice(None), slice(None), *block)]

    def _filter_matrices(self, filters: Array) -> Array:
        if self._last:
            return filters.reshape(self._size, self._groups, -1).transpose(1, 2, 0)
        return filters.reshape(self._groups, -1, self._size)

    def _view(self, x: Array) -> Array:
        """The `_windows` of an input."""
        xp, none = self._xp, (0, 0)
        pads = [(axis.before, axis.after) for axis in self._axes]
        if self._by_pixel:
            x = xp.moveaxis(zero_padded(xp, x, [none, *pads, none]), -1, 1)
        else:
            x = zero_padded(xp, xp.moveaxis(x, -1, 1) if self._last else x, [none, none, *pads])
        return self._windows(x)

    def _windows(self, x: Array) -> Array:
        """A view as `[group, *patch, batch, *steps]`, with a patch in the filters' order.

        `x` has its padding, and its channels on the second axis.
        """
        image, channel, *spatial = x.strides
        moves = list(zip(self._axes, spatial, strict=True))
        window = [(axis.window, axis.dilation * stride) for axis, stride in moves]
        steps = [(axis.steps, axis.stride * stride) for axis, stride in moves]
        depth = (self._depth, channel)
        patch = [*window, depth] if self._last else [depth, *window]
        dims = [(self._groups, self._depth * channel), *patch, (x.shape[0], image), *steps]
        shape, strides = zip(*dims, strict=True)
        return self._xp.lib.stride_tricks.as_strided(x, shape, strides)

    def _columns(self, patches: Array, block: Slices) -> Array:
        part = patches[(..., *block)]
        if not self._by_pixel:
            if windows.can_move(part, self._patch_axes):
                part = windows.copy_windows(part, self._patch_axes)
            return self._xp.ascontiguousarray(part).reshape(self._groups, self._size, -1)
        first = part.ndim - len(block)
        part = self._xp.ascontiguousarray(part.transpose(*range(first, part.ndim), *range(first)))
        return part.reshape(-1, self._groups, self._size).transpose(1, 2, 0)


def _matrices(grouped: Array) -> Array:
    return grouped.reshape(*grouped.shape[:2], -1)
