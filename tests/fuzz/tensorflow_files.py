"""The targets for TensorFlow's files. Most add the checksums, so that damage gets past them."""

import contextlib
import gzip
import tempfile
from pathlib import Path

import numpy as np

import graphspan as gs
from graphspan.checkpoint.manifest import TENSORFLOW_MAGIC
from graphspan.tensorflow import images, records, schemas, table
from graphspan.tensorflow.bundle import Bundle
from graphspan.tensorflow.encoding import crc32c, masked

DATA = Path(__file__).parents[1] / "tensorflow_files" / "data"
_CHECKPOINTS = [DATA / "checkpoints" / name for name in ("named/model-7", "objects/ckpt-1")]
_REFUSALS = gs.errors.DataLossError, gs.errors.NotFoundError, gs.errors.UnimplementedError


def varints(*numbers):
    out = bytearray()
    for number in numbers:
        while number > 0x7F:
            out.append(number & 0x7F | 0x80)
            number >>= 7
        out.append(number)
    return bytes(out)


def block_of(rows):
    """The block of a table with these keys and values."""
    return b"".join(varints(0, len(k), len(v)) + k + v for k, v in rows) + bytes(4)


def table_of(block, compression=0):
    """A table with this one block."""

    def sealed(content):
        return content + masked(crc32c(content)).to_bytes(4, "little")

    body, index = sealed(block + bytes([compression])), block_of([(b"~", varints(0, len(block)))])
    footer = varints(0, 0, len(body), len(index)).ljust(40, b"\0") + TENSORFLOW_MAGIC
    return body + sealed(index + b"\0") + footer


def rows_of(path):
    return {row.key: row.value for row in table.rows(Path(f"{path}.index").read_bytes())}


def check_index(data):
    """Each tensor is refused, or else is as the index says. The first byte picks the shards."""
    choice = data[0] if data else 0
    index = data[1:] if choice & 4 else table_of(data[1:], choice >> 1 & 1)
    try:
        bundle = Bundle(str(_CHECKPOINTS[choice & 1]), index)
        bundle.names()
        for name, entry in bundle.variables.items():
            value = bundle.value(name)
            assert (value.shape, value.dtype) == (entry.shape, entry.dtype.numpy)
    except _REFUSALS:
        return False
    return True


def index_seeds():
    seeds = []
    for choice, path in enumerate(_CHECKPOINTS):
        block = block_of(rows_of(path).items())
        snappy = varints(len(block)) + b"\xf4" + (len(block) - 1).to_bytes(2, "little") + block
        whole = Path(f"{path}.index").read_bytes()
        seeds += [bytes([choice + 2 * at]) + own for at, own in enumerate([block, snappy, whole])]
    return seeds


def check_records(data):
    """What is read as TFRecords is all that the file has. The first byte picks the compression."""
    compression = ("", "GZIP", "ZLIB")[sum(data[:1]) % 3]
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data[1:])
        with contextlib.suppress(gs.errors.DataLossError):
            assert not any(b"\n" in line for line in records.lines(file.name, compression))
        with contextlib.suppress(gs.errors.DataLossError):
            fixed = records.fixed_length_records(file.name, 5, 2, 3, 0, compression)
            assert set(map(len, fixed)) <= {5}
        try:
            found = b"".join(map(records.framed, records.tfrecords(file.name, compression)))
        except gs.errors.DataLossError:
            return False
    if compression != "ZLIB":
        assert found == (gzip.decompress(data[1:]) if compression else data[1:])
    return True


def records_seeds():
    names = [f"examples.tfrecord{suffix}" for suffix in ("", ".gz", ".z")]
    return [bytes([at]) + (DATA / "inputs" / name).read_bytes() for at, name in enumerate(names)]


def check_message(data):
    """In one form or the other it is a message that survives encoding, or else is refused."""
    for parse in (schemas.parse_binary, schemas.parse_text):
        with contextlib.suppress(gs.errors.DataLossError):
            encoded = parse(schemas.GraphDef, data, "it").SerializeToString()
            assert schemas.GraphDef.FromString(encoded).ByteSize() == len(encoded)
            return True
    return False


def message_seeds():
    text = b"""node { name: "a" op: "Const" input: ["b", "^c"]
        attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: 1.5 string_val: "\\001"
        tensor_shape { dim { size: -1 } } } } } }  # The end."""
    return [text, schemas.parse_text(schemas.GraphDef, text, "it").SerializeToString()]


def check_image(data):
    """It is refused as an invalid argument, or else has the channels that were asked for."""
    channels, wide = len(data) % 5, len(data) % 3 == 0
    try:
        pixels = images.decode(data, channels, wide, 1 << len(data) % 4, len(data) % 2)
    except (ValueError, gs.errors.UnimplementedError):
        return False
    assert pixels.dtype == (np.uint16 if wide else np.uint8)
    assert pixels.ndim in (3, 4) and channels in (0, pixels.shape[-1])
    return True


def image_seeds():
    paths = sorted((DATA / "inputs").iterdir())
    return [path.read_bytes() for path in paths if path.suffix in (".png", ".jpg", ".gif", ".bmp")]
