"""A model's tensors as variables: each device reads, quantises and keeps only its own part."""

from pathlib import Path

import graphspan as gs
from graphspan.models.files import weight_files

# How many weights of a row share one scale.
BLOCK = 32


class Weights:
    """Makes the variables of one model. `bits` is 8 or 4 for its matrices, or None as stored."""

    def __init__(self, folder: Path, bits: int | None) -> None:
        self.bits = bits
        self.variables: list[gs.Variable] = []
        self._folder, self._files = folder, weight_files(folder)

    def read(self, name: str, *shape: int) -> gs.Tensor:
        """A tensor of the files, as it is stored. Raises ValueError unless it has this shape."""
        if name not in self._files:
            raise ValueError(f"{self._folder} has no tensor {name!r}, which its config.json needs")
        tensor = gs.load_safetensor(self._files[name], name)
        if tuple(tensor.shape) != shape or not tensor.dtype.is_floating:
            raise ValueError(
                f"{name!r} in {self._files[name]} is {tensor.dtype.name} of shape {tensor.shape}, "
                f"but config.json asks for floats of shape {shape}"
            )
        return tensor

    def keep(
        self, value: gs.Tensor, name: str, mesh: gs.Mesh | None, axis: int | None
    ) -> gs.Tensor:
        """A variable whose `axis` is split over the mesh. With None, each device has a copy."""
        sharding = split(mesh, axis, 1 if axis is None else int(value.shape[axis]))
        self.variables.append(gs.Variable(value, False, [], name=name, sharding=sharding))
        # One read for each step, outside the token loop.
        return self.variables[-1].read_value()

    def vector(self, name: str, length: int, mesh: gs.Mesh | None) -> gs.Tensor:
        """A norm's scale or a bias, in float32 on every device."""
        return self.keep(gs.cast(self.read(name, length), gs.float32), name, mesh, None)


def split(mesh: gs.Mesh | None, axis: int | None, length: int) -> gs.Sharding | None:
    """Along the mesh's one axis. An axis of length 1 has nothing to split, and so is copied."""
    if mesh is None:
        return None
    return mesh.split() if axis is None or length == 1 else mesh.split(*[None] * axis, *mesh.axes)


class Matrix:
    """The weights of a linear layer, in groups that stay together, such as a head's.

    `stored` is `[groups, width, inputs]` if `axis` is 0, and `[outputs, groups, width]` if it is 1.
    The groups are split over the mesh. So with axis 0 each device makes some of the outputs, and
    with axis 1 it takes some of the inputs, and the devices' results are added.
    """

    def __init__(
        self,
        weights: Weights,
        name: str,
        stored: gs.Tensor,
        mesh: gs.Mesh | None,
        axis: int,
        bits: int | None,
    ) -> None:
        self._axis, self._bits, self._shape = axis, bits, [*map(int, stored.shape)]
        # No block may reach from one group into the next.
        self._padding = -self._shape[2] % BLOCK if bits and axis else 0
        parts = {name: stored}
        if bits:
            codes, scales = gs.linalg.quantize_blocks(stored, bits, BLOCK)
            parts = {f"{name}/codes": codes, f"{name}/scales": scales}
        self._parts = [
            _merged(weights.keep(value, own, mesh, axis), axis) for own, value in parts.items()
        ]

    def __call__(self, x: gs.Tensor) -> gs.Tensor:
        """From `[tokens, inputs]` to `[tokens, groups, width]`, or with axis 1 the other way."""
        if self._axis:
            x = _merged(gs.pad(x, [[0, 0], [0, 0], [0, self._padding]]) if self._padding else x, 1)
        if self._bits:
            y = gs.linalg.quantized_matmul(x, *self._parts, bits=self._bits)
        else:  # The product absorbs the cast, so the weights are never widened in memory.
            y = gs.matmul(x, gs.cast(self._parts[0], gs.float32), transpose_b=True)
        return y if self._axis else gs.reshape(y, [-1, *self._shape[:2]])

    def rows(self, indices: gs.Tensor) -> gs.Tensor:
        """With axis 0: these rows of the matrix, in float32."""
        taken = [gs.gather(part, indices) for part in self._parts]
        if self._bits:
            taken = [gs.linalg.dequantize_blocks(*taken, bits=self._bits)[:, : self._shape[2]]]
        return gs.cast(taken[0], gs.float32)


def _merged(x: gs.Tensor, axis: int) -> gs.Tensor:
    """With `axis` and the next as one."""
    shape = [-1 if length is None else length for length in x.shape.as_list()]
    return gs.reshape(x, [*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]])
