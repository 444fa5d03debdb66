"""What must hold of each parser, whatever bytes it is given, and valid inputs to start from."""

import socket
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import graphspan as gs
from graphspan.checkpoint import manifest
from graphspan.master.planning.validate import check_node
from graphspan.protocol.codec import decode_nodes, encode_nodes
from graphspan.wire.framing.frames import RELEASE, ProtocolError
from graphspan.wire.framing.link import ignore
from graphspan.wire.framing.reader import Reader
from graphspan.wire.framing.writer import Writer
from graphspan.wire.memory.pool import SMALL_BYTES, BufferPool

from . import tensorflow_files as tf


class Target(NamedTuple):
    # Returns whether the input was accepted. Any exception is a fault.
    check: Callable[[bytes], bool]
    seeds: Callable[[], list[bytes]]


class _Tape:
    """A socket that keeps what is written, and gives it back in pieces of one size."""

    family = socket.AF_INET

    def __init__(self, data=b"", piece=0):
        self.data, self._piece = data, piece

    def send(self, data):
        self.data += data
        return len(data)

    def sendmsg(self, pieces):
        return self.send(b"".join(pieces))

    def recv_into(self, buffer):
        assert len(buffer), "an empty read would pass for the end of the connection"
        count = min(len(buffer), len(self.data), self._piece)
        buffer[:count], self.data = self.data[:count], self.data[count:]
        return count


class _Transcript(list):
    note_progress = staticmethod(ignore)

    def on_message(self, message, arrays):
        for array in arrays:
            assert not array.dtype.hasobject or all(type(item) is bytes for item in array.flat)
        contents = [a.reshape(-1).tolist() if a.dtype.hasobject else a.tobytes() for a in arrays]
        self.append(repr((message, [array.shape for array in arrays], contents)))

    def on_offer(self, offer):
        self.append(repr(offer[:2]))


_POOL = BufferPool(share=False, max_idle_bytes=0)
# A connection is dropped at any exception. These are the ones that bad bytes can explain.
_BAD_FRAME = ProtocolError, ValueError, TypeError, LookupError, OverflowError, MemoryError


def _read(data, piece):
    tape, transcript = _Tape(data, piece), _Transcript()
    reader = Reader(tape, Writer(_Tape(), _POOL, ignore), transcript, _POOL)
    try:
        while True:
            reader.read()
    except ConnectionResetError:
        return transcript, not reader.mid_message
    except _BAD_FRAME:
        return transcript, False


def check_frames(data):
    """The messages are well-formed, and do not depend on where the stream is cut."""
    whole = _read(data, len(data))
    assert _read(data, 1 + len(data) // 37) == whole
    return whole[1]


def frame_seeds():
    strings = np.array([[b"a", b""], [b"bc", b"\0"]], object)
    chunked = np.zeros(SMALL_BYTES + 1, np.uint8)
    seeds = []
    for arrays in ([], [np.arange(6.0).reshape(2, 3), np.int8(1)], [strings], [chunked, strings]):
        writer = Writer(tape := _Tape(), _POOL, ignore)
        writer.write((40, 1, 2, (3, 4)), arrays, False, True)
        writer.notice(RELEASE, 7)
        writer.write((17, "text", None, {"key": 1.5}), [], False, True)
        seeds.append(tape.data)
    writer.asks_first, tape.data = True, b""
    writer.write((40, 1, 2, 3), [np.zeros(1 << 20, np.uint8)], False, True)
    return [*seeds, tape.data]


def check_graph(data):
    """It is refused as an invalid argument, or else can be passed on to a worker."""
    graph = []
    try:
        for node in decode_nodes(np.frombuffer(data, np.uint8)):
            check_node(graph, node)
            graph.append(node)
    except gs.errors.InvalidArgumentError:
        return False
    assert len(decode_nodes(encode_nodes(graph))) == len(graph)
    return True


def graph_seeds():
    def layers():
        x = gs.placeholder(gs.float32, [None, 2])
        with gs.device("/job:ps/task:0"):
            weights = gs.Variable(np.ones((2, 2), np.float32))
        weights.assign_add(gs.reduce_sum(gs.reshape(x @ weights, [-1, 2, 2]), 0))

    def control_flow():
        gs.cond(gs.constant(True), lambda: gs.constant("a"), lambda: gs.constant("b"))
        gs.while_loop(lambda n: n < 3, lambda n: n + 1, [0])

    def pipeline():
        dataset = gs.data.Dataset.range(9).map(lambda n: n * 2).batch(2)
        gs.data.make_one_shot_iterator(dataset).get_next()

    seeds = []
    for build in (layers, control_flow, pipeline):
        with gs.Graph().as_default() as graph:
            build()
        seeds.append(encode_nodes(op._as_node() for op in graph.get_operations()).tobytes())
    return seeds


def check_cost_model(data):
    """It is refused with one of the documented errors, or else survives saving and loading."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "costs.json"
        path.write_bytes(data)
        try:
            model = gs.CostModel.load(path)
        except (
            gs.errors.DataLossError,
            gs.errors.InvalidArgumentError,
            gs.errors.UnimplementedError,
        ):
            return False
        model.save(path)
        assert gs.CostModel.load(path) == model
    return True


def cost_model_seeds():
    return [
        path.read_bytes()
        for path in (Path(__file__).parents[1] / "tracing/report").glob("cost*.json")
    ]


def check_manifest(data):
    """It is refused with one of the documented errors, or else survives encoding."""
    try:
        parsed = manifest.parse_manifest(data, "model")
    except (gs.errors.DataLossError, gs.errors.UnimplementedError):
        return False
    assert manifest.parse_manifest(parsed.encode(), "model") == parsed
    return True


def manifest_seeds():
    with gs.Graph().as_default(), tempfile.TemporaryDirectory() as folder, gs.Session() as session:
        gs.Variable(np.ones((2, 3)), name="weights"), gs.Variable(0, name="step")
        session.run(gs.global_variables_initializer())
        gs.train.Saver().save(session, f"{folder}/model")
        files = [path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()]
    return [data for data in files if check_manifest(data)]


TARGETS = {
    "frames": Target(check_frames, frame_seeds),
    "graph": Target(check_graph, graph_seeds),
    "cost-model": Target(check_cost_model, cost_model_seeds),
    "manifest": Target(check_manifest, manifest_seeds),
    "tensorflow-index": Target(tf.check_index, tf.index_seeds),
    "tensorflow-message": Target(tf.check_message, tf.message_seeds),
    "records": Target(tf.check_records, tf.records_seeds),
    "image": Target(tf.check_image, tf.image_seeds),
}
