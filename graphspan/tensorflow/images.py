"""Decoding and encoding images with Pillow, with TensorFlow's channels and depths."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import BmpImagePlugin, GifImagePlugin, Image, JpegImagePlugin, PngImagePlugin

from graphspan import errors

# Of all frames together. A few bytes can claim any size, so it is checked before decoding.
MAX_PIXELS = 1 << 27
# The most that a byte can stand for: zlib at its best, on pixels of one bit.
_PIXELS_PER_BYTE = 8 * 1032

# Pillow knows many more formats, and runs a program for some.
_FORMATS: dict[bytes, Any] = {
    b"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    b"\x89PNG\r\n\x1a\n": PngImagePlugin.PngImageFile,
    b"GIF8": GifImagePlugin.GifImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
}
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# The offset of the bits for each sample, in a PNG file.
_PNG_DEPTH_AT = 24
# What libpng takes of red, green and blue for grey, out of 2**15.
_GREY_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)


def decode(data: bytes, channels: int, wide: bool, ratio: int, animated: bool) -> NDArray[Any]:
    """`[height, width, channels]` of uint8, or of uint16 if `wide`. Raises ValueError.

    With `channels` 0, it has those of the file. If `animated`, a GIF has a first axis of frames.
    """
    kind = next((own for magic, own in _FORMATS.items() if data.startswith(magic)), None)
    if kind is None:
        raise ValueError(f"this is not a JPEG, PNG, GIF or BMP image: it begins {data[:12]!r}")
    try:
        with kind(io.BytesIO(data)) as image:
            _check_size(image, 1, min(_PIXELS_PER_BYTE * len(data), MAX_PIXELS))
            if image.format == "GIF":
                pixels = (
                    _frames(image, channels or 3) if animated else _pixels(image, channels or 3)
                )
            elif image.format == "JPEG":
                pixels = _jpeg(image, channels, ratio)
            elif image.format == "PNG" and data[_PNG_DEPTH_AT] == 16:
                return _deep_png(image, channels, wide)
            else:
                pixels = _pixels(image, channels)
    except (errors.OpError, MemoryError):
        raise
    except Exception as error:  # Pillow's parsers raise many kinds.
        raise ValueError(f"cannot decode a {kind.format} of {len(data)} bytes: {error}") from None
    return pixels * np.uint16(257) if wide else pixels


def _check_size(image: Any, frames: int, limit: int) -> None:
    if image.width * image.height * frames > limit:
        size = f"{image.width} x {image.height}" + f" x {frames}" * (frames > 1)
        raise ValueError(f"it has {size} pixels, and the limit is {limit}")


def _pixels(image: Any, channels: int) -> NDArray[Any]:
    is_grey = image.mode in ("1", "L", "LA")
    channels = channels or (1 if is_grey else 3) + image.has_transparency_data
    if is_grey or channels > 2:
        # Only a conversion to RGBA applies a transparent colour.
        source = image.convert("RGBA") if "transparency" in image.info else image
        pixels = np.array(source.convert(_MODES[channels]))
    else:
        colours = np.asarray(image.convert("RGBA"))
        grey = (colours[..., :3] @ _GREY_WEIGHTS >> 15).astype(np.uint8)
        pixels = np.dstack([grey, colours[..., 3]][:channels])
    return pixels.reshape(image.height, image.width, channels)


def _frames(image: Any, channels: int) -> NDArray[Any]:
    frames = []
    for index in range(image.n_frames):
        image.seek(index)
        _check_size(image, image.n_frames, MAX_PIXELS)
        frames.append(_pixels(image, channels))
    return np.stack(frames)


def _jpeg(image: Any, channels: int, ratio: int) -> NDArray[Any]:
    width, height = image.size
    # The decoder itself drops the colours, and the finer detail.
    image.draft("L" if channels == 1 else None, (width // ratio or 1, height // ratio or 1))
    size = -(-width // ratio), -(-height // ratio)
    return _pixels(image if image.size == size else image.resize(size), channels)


def _deep_png(image: Any, channels: int, wide: bool) -> NDArray[Any]:
    """One with 16 bits for each sample."""
    if image.mode != "I;16":
        if wide:
            raise errors.UnimplementedError(
                message="Pillow keeps only 8 of the 16 bits of a PNG with colours or alpha.",
                remedy="decode it as uint8, or store each channel as a grey PNG.",
            )
        return _pixels(image, channels)
    grey, clear = np.asarray(image), image.info.get("transparency")
    channels = channels or 1 + (clear is not None)
    alpha = np.where(grey == clear, 0, 0xFFFF).astype(np.uint16)
    pixels = np.dstack([grey] * (1 if channels < 3 else 3) + [alpha] * (channels % 2 == 0))
    return pixels if wide else (pixels >> 8).astype(np.uint8)


def encode(pixels: NDArray[Any], kind: str, mode: str, options: dict[str, Any]) -> bytes:
    """`[height, width, channels]` in Pillow's format `kind`, converted to `mode` if given."""
    if pixels.dtype == np.uint16 and pixels.shape[2] != 1:
        raise errors.UnimplementedError(
            message="Pillow writes a PNG of 16 bits only with one channel.",
            remedy="convert the image to uint8, or encode each channel alone.",
        )
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    file = io.BytesIO()
    try:
        (image.convert(mode) if mode else image).save(file, kind, **options)
    except OSError as error:
        raise ValueError(f"cannot encode the image as {kind}: {error}") from None
    return file.getvalue()
