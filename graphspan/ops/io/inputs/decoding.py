"""Turning strings of bytes into numbers and images, and images into strings."""

from typing import Any

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Shape, Spec, format_shape
from graphspan.graph.user_code import warn_ignored
from graphspan.ops.base.arguments import apply, int_argument, read_int, renamed, static_int
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rules import STRING, check_kind, check_rank


class BytesOp(Op):
    """An op whose time goes with the lengths of the strings in its first input."""

    cpu_only = True

    def work(self, strings: Array, *others: Any, **unused: Any) -> int:
        return sum(200 + len(string) for string in strings.flat)


@register_op("gs.DecodeRaw")
class DecodeRaw(BytesOp):
    """A second input, if there is one, takes the place of `fixed_length`."""

    dtype: DType
    little_endian: bool
    fixed_length: int | None

    def infer(self, strings: Spec, given: Spec | None = None) -> Spec:
        check_kind(STRING, strings.dtype, "input_bytes")
        if self.dtype is dtypes.string:
            raise TypeError("out_type must be a type of number, or bool")
        length = static_int(self.fixed_length, given, "fixed_length")
        count = None if length is None else self._count(length)
        return Spec(self.dtype, None if strings.shape is None else (*strings.shape, count))

    def _count(self, length: int) -> int:
        if length < 0 or length % self.dtype.size:
            raise ValueError(f"{length} bytes are not a whole number of {self.dtype.name} values")
        return length // self.dtype.size

    def kernel(self, xp: ArrayModule, strings: Array, given: Array = None) -> Array:
        items = list(strings.flat)
        if given is not None or self.fixed_length is not None:
            length = read_int(self.fixed_length, given, "fixed_length")
            items = [item[:length].ljust(length, b"\0") for item in items]
        elif len(lengths := sorted(set(map(len, items))) or [0]) > 1:
            raise ValueError(
                f"the strings must have one length, but have from {lengths[0]} to {lengths[-1]} "
                "bytes; pass fixed_length to cut or pad them"
            )
        else:
            [length] = lengths
        shape = *strings.shape, self._count(length)
        raw = np.frombuffer(b"".join(items), np.uint8)
        if self.dtype is dtypes.bool:
            return (raw != 0).reshape(shape)
        if not self.little_endian:
            width = self.dtype.size // (2 if self.dtype.is_complex else 1)
            raw = raw.reshape(-1, width)[:, ::-1].flatten()
        return raw.view(self.dtype.numpy).reshape(shape)


def decode_raw(
    input_bytes: Any = None,
    out_type: Any = None,
    little_endian: bool = True,
    name: str | None = None,
    bytes: Any = None,
    fixed_length: Any = None,
) -> Tensor:
    """The bytes of each string as numbers of `out_type`, along a new last axis.

    The strings must have one length, or are cut or padded with zeros to `fixed_length` bytes.
    """
    strings = renamed("input_bytes", input_bytes, "bytes", bytes)
    with name_scope(name, "DecodeRaw", [strings, fixed_length]) as scope:
        length, inputs = (
            (None, []) if fixed_length is None else int_argument(fixed_length, "fixed_length")
        )
        op = DecodeRaw(dtypes.as_dtype(out_type), bool(little_endian), length)
        return emit(op, convert_to_tensor(strings, name="input_bytes"), *inputs, name=scope)


@register_op("gs.DecodeImage")
class DecodeImage(BytesOp):
    channels: int
    dtype: DType
    ratio: int = 1
    # A GIF gives all its frames.
    animated: bool = False

    def infer(self, contents: Spec) -> Spec:
        check_kind(STRING, contents.dtype, "contents")
        check_rank(contents.shape, 0, "contents")
        if self.channels not in range(5):
            raise ValueError(f"channels must be from 0 to 4; got {self.channels}")
        if self.ratio not in (1, 2, 4, 8):
            raise ValueError(f"ratio must be 1, 2, 4 or 8; got {self.ratio}")
        if self.dtype not in (dtypes.uint8, dtypes.uint16, dtypes.float32):
            raise TypeError(f"dtype must be uint8, uint16 or float32; got {self.dtype.name}")
        return Spec(self.dtype, None if self.animated else (None, None, self.channels or None))

    def work(self, strings: Array, *others: Any, **unused: Any) -> int:
        return 1 << 20  # Even a short string can hold a large image.

    def kernel(self, xp: ArrayModule, contents: Array) -> Array:
        from graphspan.tensorflow.images import decode

        check_rank(contents.shape, 0, "contents")
        wide = self.dtype is not dtypes.uint8
        pixels = decode(contents.item(), self.channels, wide, self.ratio, self.animated)
        return pixels / np.float32(0xFFFF) if self.dtype.is_floating else pixels


def decode_image(
    contents: Any,
    channels: int | None = None,
    dtype: Any = dtypes.uint8,
    name: str | None = None,
    expand_animations: bool = True,
) -> Tensor:
    """A JPEG, PNG, GIF or BMP file's bytes, as `[height, width, channels]`.

    `channels` is 1 for grey, 3 for RGB, one more with alpha, or by default as in the file. float32
    goes from 0 to 1. A GIF has a first axis of frames, and so the static rank is unknown, unless
    `expand_animations` is False.
    """
    op = DecodeImage(int(channels or 0), dtypes.as_dtype(dtype), 1, bool(expand_animations))
    return apply(op, name, "decode_image", contents=contents)


def decode_png(
    contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None
) -> Tensor:
    """`decode_image`, always of rank 3. As in TensorFlow, it takes the other formats too."""
    op = DecodeImage(int(channels), dtypes.as_dtype(dtype))
    return apply(op, name, "DecodePng", contents=contents)


def decode_jpeg(
    contents: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Tensor:
    """`decode_png` for uint8. A JPEG's height and width are divided by `ratio`: 1, 2, 4 or 8."""
    warn_ignored(
        "Pillow decodes whole files, in the most accurate way",
        fancy_upscaling=not fancy_upscaling,
        try_recover_truncated=try_recover_truncated,
        acceptable_fraction=acceptable_fraction != 1,
        dct_method=dct_method not in ("", "INTEGER_ACCURATE"),
    )
    op = DecodeImage(int(channels), dtypes.uint8, int(ratio))
    return apply(op, name, "DecodeJpeg", contents=contents)


@register_op("gs.EncodeImage")
class EncodeImage(Op):
    # Pillow's format, the mode to convert to if any, and the keyword arguments of its `save`.
    format: str
    mode: str
    options: tuple[tuple[str, Any], ...]

    cpu_only = True

    def infer(self, image: Spec) -> Spec:
        if self.format not in ("JPEG", "PNG"):
            raise ValueError(f"the format must be JPEG or PNG; got {self.format!r}")
        if image.dtype is not dtypes.uint8 and (image.dtype, self.format) != (dtypes.uint16, "PNG"):
            raise TypeError(f"the image must be uint8, or uint16 for a PNG; got {image.dtype.name}")
        self._check(image.shape)
        return Spec(dtypes.string, ())

    def _check(self, shape: Shape) -> None:
        check_rank(shape, 3, "image")
        counts = [1, 3] if self.format == "JPEG" else [1, 2, 3, 4]
        if shape is not None and (0 in shape or shape[2] not in (None, *counts)):
            raise ValueError(
                f"a {self.format} has at least one pixel, and one of {counts} channels; "
                f"got the shape {format_shape(shape)}"
            )

    def work(self, image: Array, **unused: Any) -> int:
        return 1 << 20

    def kernel(self, xp: ArrayModule, image: Array) -> Array:
        from graphspan.tensorflow.images import encode

        self._check(image.shape)
        return np.array(encode(image, self.format, self.mode, dict(self.options)), object)


def encode_png(image: Any, compression: int = -1, name: str | None = None) -> Tensor:
    """The PNG file for `[height, width, channels]`. `compression` is zlib's level, up to 9."""
    if compression not in range(-1, 10):
        raise ValueError(f"compression must be from -1 to 9; got {compression!r}")
    op = EncodeImage("PNG", "", (("compress_level", int(compression)),))
    return apply(op, name, "EncodePng", image=image)


def encode_jpeg(
    image: Any,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
    name: str | None = None,
) -> Tensor:
    """The JPEG file for `[height, width, 1 or 3]`. `format` may be "grayscale" or "rgb"."""
    modes, inches = {"": "", "grayscale": "L", "rgb": "RGB"}, {"in": 1.0, "cm": 2.54}
    if format not in modes or density_unit not in inches or quality not in range(101):
        raise ValueError(
            f"format must be one of {list(modes)}, density_unit one of {list(inches)}, and quality "
            f"from 0 to 100; got {format!r}, {density_unit!r} and {quality!r}"
        )
    options = {
        "quality": int(quality),
        "progressive": bool(progressive),
        "optimize": bool(optimize_size),
        "subsampling": "4:2:0" if chroma_downsampling else "4:4:4",
        "dpi": (x_density * inches[density_unit], y_density * inches[density_unit]),
        "xmp": xmp_metadata.encode(),
    }
    op = EncodeImage("JPEG", modes[format], tuple(options.items()))
    return apply(op, name, "EncodeJpeg", image=image)
