"""Running a fused group as one CUDA kernel."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from graphspan.graph.op import Array, Kernel
from graphspan.worker.codegen.emitter import MAX_SHAPES
from graphspan.worker.codegen.instructions import Group
from graphspan.worker.fusion.agreement import check_agreement
from graphspan.worker.fusion.fused import Choose, Fused
from graphspan.worker.fusion.layout import Dims, Layout, lay_out
from graphspan.worker.fusion.lowering import lower
from graphspan.worker.fusion.symbols import Primitive, UnsuitableError
from graphspan.worker.gpu import cuda_source
from graphspan.worker.gpu.device import Gpu

# Estimates, for deciding when to compile: one launch, and one byte of a temporary.
_LAUNCH_S, _BYTE_S = 1e-5, 4e-12
# The kernel counts elements in 32 bits.
_MAX_SIZE = (1 << 31) - 1
# A row gets one block, so a few long ones would leave most of the GPU idle.
_LONG_ROW, _FEW_ROWS = 1 << 14, 128
_WARP = 32
# A kernel's parameters must fit in 4 KiB.
_MAX_PARAMETERS = 256


def chooser(group: Group, kernels: Sequence[Kernel], gpu: Gpu) -> Choose:
    """`kernels` has the kernel of each of the group's nodes, as `kernels.bind` makes it."""

    @functools.lru_cache(MAX_SHAPES)
    def forms(shapes: tuple[Dims, ...]) -> _CudaFused | None:
        layout = lay_out(group, shapes)
        # Arithmetic on scalars is better off on the host.
        if layout is None or not 1 < layout.size <= _MAX_SIZE:
            return None
        try:
            primitives = lower(group, layout, cuda_source.PRIMITIVES)
            check_agreement(group, layout, exact=False)
        except UnsuitableError:
            return None
        fused = _CudaFused(group, layout, primitives, kernels, gpu)
        return fused if fused.is_worthwhile else None

    dtypes = [dtype.numpy for dtype in group.dtypes[: len(group.inputs)]]

    def choose(*inputs: Array) -> Fused | None:
        # The kernel reads raw memory, and a user's op can break its promised dtype.
        if [value.dtype for value in inputs] != dtypes:
            return None
        fused = forms(tuple([value.shape for value in inputs]))
        if fused is not None and fused.build.kernel is None:
            fused.build.miss(fused.gain_s)
            return None
        return fused

    return choose


class _CudaFused(Fused):
    """Call it only once its `build` has the kernel. A total is left to its node's own kernel."""

    def __init__(
        self,
        group: Group,
        layout: Layout,
        primitives: Sequence[Primitive],
        kernels: Sequence[Kernel],
        gpu: Gpu,
    ) -> None:
        super().__init__(group, layout)
        self._gpu = gpu
        self._kernels = dict(enumerate(kernels, len(group.inputs)))
        self._dtype = dtype = group.dtypes[layout.fused[0][0]].numpy
        self._totals = [member for member in layout.fused if member[0] in layout.totals]
        wanted = {*group.outputs, *(operands[0] for _, _, operands in self._totals)} - layout.totals
        self._stored = [value for value, _, _ in layout.fused if value in wanted]
        runs = {v: cuda_source.runs(layout.padded(v), layout.full) for v in layout.operands()}
        self._numbers = {
            value: [np.uint32(number) for run in own or () for number in run]
            for value, own in runs.items()
        }
        count, columns = layout.size, layout.full[-1]
        blocks, threads = math.ceil(count / cuda_source.MAX_BLOCK), cuda_source.MAX_BLOCK
        parameters = sum(map(len, self._numbers.values())) + len(runs) + len(self._stored)
        self.is_worthwhile = bool(self._stored) and parameters <= _MAX_PARAMETERS
        if cuda_source.by_rows(primitives):
            count, blocks = columns, count // columns
            threads = min(threads, max(_WARP, 1 << (columns - 1).bit_length()))
            self.is_worthwhile &= columns <= _LONG_ROW or blocks >= _FEW_ROWS
        self._launch = (blocks,), (threads,)
        self._first_arguments = np.uint32(count), dtype.type(np.inf)
        source = cuda_source.kernel_source(
            primitives,
            dtype == np.float64,
            {value: None if own is None else len(own) for value, own in runs.items()},
            self._stored,
            {value for value in self._stored if math.prod(layout.shapes[value]) < layout.size},
        )
        self.build = gpu.builds.of(source)
        self.gain_s = (len(layout.fused) - 1) * (_LAUNCH_S + self.size * dtype.itemsize * _BYTE_S)

    def __call__(self, spare: Array | None, *inputs: Array) -> Sequence[Array]:
        gpu, values = self._gpu, dict(enumerate(inputs))
        for value, _, operands in self.layout.early:
            [values[value]] = self._kernels[value](*[values[operand] for operand in operands])
        arguments: list[Array] = [*self._first_arguments]
        for value, numbers in self._numbers.items():
            array = gpu.to_device(values[value])
            contiguous = array if array.flags.c_contiguous else gpu.xp.ascontiguousarray(array)
            arguments += [contiguous, *numbers]
        for value in self._stored:
            values[value] = gpu.xp.empty(self.layout.shapes[value], self._dtype)
            arguments.append(values[value])
        self.build.kernel(*self._launch, tuple(arguments))
        for value, _, [operand] in self._totals:
            [values[value]] = self._kernels[value](values[operand])
        return [values[value] for value in self.group.outputs]
