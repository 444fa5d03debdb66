"""The ONNX models of these benchmarks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper

from benchmarks.perceptron import Array


def minilm() -> str:
    return str(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def minilm_batch(seed: int) -> dict[str, Array]:
    ids = np.random.default_rng(seed).integers(1000, 30000, (16, 128))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def reference(path: str | Path, threads: int) -> Any:
    """An onnxruntime session. Its threads do not spin, as they would while others are timed."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


class _Builder:
    """A model from the float tensor "x" to the last node's output."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.rng = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def random(self, *shape: int, fan_in: int) -> Array:
        values: Array = self.rng.random(shape, np.float32)
        values -= 0.5
        values *= (12 / fan_in) ** 0.5
        return values

    def weight(self, *shape: int, fan_in: int) -> str:
        name = f"weight_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(self.random(*shape, fan_in=fan_in), name))
        return name

    def save(self, path: Path, shape: Sequence[int], results: int) -> Path:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *shape])
        last = self.nodes[-1].output[0]
        y = helper.make_tensor_value_info(last, TensorProto.FLOAT, ["batch", results])
        graph = helper.make_graph(self.nodes, path.stem, [x], [y], self.weights)
        opset = helper.make_opsetid("", 17)
        onnx.save(helper.make_model(graph, opset_imports=[opset], ir_version=8), path)
        return path


def resnet50(folder: Path) -> Path:
    """The network with random weights, and its batch norms folded in as exporters leave them."""
    model = _Builder()

    def conv(x: str, given: int, made: int, side: int, stride: int = 1) -> str:
        fan_in = given * side * side
        weights = model.weight(made, given, side, side, fan_in=fan_in)
        bias = model.weight(made, fan_in=fan_in)
        return model.add("Conv", x, weights, bias, strides=[stride] * 2, pads=[side // 2] * 4)

    x = model.add("Relu", conv("x", 3, 64, 7, 2))
    x, channels = model.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if not block and width > 64 else 1
            y = model.add("Relu", conv(x, channels, width, 1))
            y = conv(model.add("Relu", conv(y, width, width, 3, stride)), width, 4 * width, 1)
            shortcut = x if block else conv(x, channels, 4 * width, 1, stride)
            x, channels = model.add("Relu", model.add("Add", y, shortcut)), 4 * width
    x = model.add("Flatten", model.add("GlobalAveragePool", x))
    model.add(
        "Gemm", x, model.weight(channels, 1000, fan_in=channels), model.weight(1000, fan_in=1)
    )
    return model.save(folder / "resnet50.onnx", [3, 224, 224], 1000)


def deep_perceptron(folder: Path, layers: int, width: int) -> Path:
    """Square tanh layers, whose weights go to an external file one at a time."""
    model, x = _Builder(), "x"
    with open(folder / "weights.bin", "wb") as file:
        for layer in range(layers):
            tensor = TensorProto(name=f"weight_{layer}", data_type=TensorProto.FLOAT)
            tensor.dims.extend([width, width])
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": "weights.bin", "offset": file.tell(), "length": 4 * width**2}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(model.random(width, width, fan_in=width).data)
            model.weights.append(tensor)
            x = model.add("Tanh", model.add("MatMul", x, tensor.name))
    return model.save(folder / "perceptron.onnx", [width], width)
