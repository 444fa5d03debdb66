"""graphspan as an `onnx.backend`. This module is the backend: `backend.prepare(model).run(x)`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from graphspan.graph.graph import Graph
from graphspan.graph.types import dtypes
from graphspan.onnx.interface import map_parts
from graphspan.onnx.models import import_model
from graphspan.session.options.config import ConfigProto
from graphspan.session.session import Session

__all__ = ["Backend", "BackendRep", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A model in a graph and a session of its own."""

    def __init__(
        self, model: onnx.ModelProto, device: str, target: str, config: ConfigProto | None
    ) -> None:
        graph = Graph()
        with graph.as_default(), graph.device(device):
            self._model = import_model(model, None, False, {}, None)
        self._names = [info.name for info in model.graph.output]
        stored = {tensor.name for tensor in model.graph.initializer}
        self._inputs = {info.name: info for info in model.graph.input if info.name not in stored}
        self._session = Session(target, graph, config)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, in order and by name. `inputs` is a list, a dict by name, or one array."""
        names = self._inputs
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = dict(zip(names, values, strict=True)) if len(values) == len(names) else {}
        if inputs.keys() != names.keys():
            raise ValueError(f"give a value for each of the model's inputs: {list(names)}")
        arrays = dict(inputs)
        for name in (name for name, info in names.items() if info.type.HasField("map_type")):
            given = arrays.pop(name)
            arrays.update(zip(map_parts(name), [list(given), list(given.values())], strict=True))
        feeds = {self._model.inputs[name]: value for name, value in arrays.items()}
        fetched = self._session.run(self._model.outputs, feeds, **kwargs)
        results = [self._output(name, fetched) for name in self._names]
        outputs: tuple[Any, ...] = base.namedtupledict("Outputs", self._names)(*results)
        return outputs

    def _output(self, name: str, fetched: Mapping[str, Any]) -> Any:
        """An array, or for a sequence a list of arrays or of dicts."""
        if labels := self._model.output_labels.get(name):
            return [dict(zip(labels, row, strict=True)) for row in fetched[name].tolist()]
        if name in fetched:
            return _as_onnx(fetched[name])
        return [_as_onnx(x) for key, x in fetched.items() if key.rpartition("/")[0] == name]

    def close(self) -> None:
        """Close the session."""
        self._session.close()


def _as_onnx(value: Any) -> Any:
    """An array, with strings as text."""
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    if array.dtype != dtypes.string.numpy:
        return array
    return np.array([item.decode() for item in array.flat], object).reshape(array.shape)


class Backend(base.Backend):
    """Runs models in this process, or with `target=` on a cluster. `config=` is the session's."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Import the model for the device "CPU", "CUDA" or "CUDA:n"."""
        parsed = base.Device(device)
        kind = "GPU" if parsed.type == base.DeviceType.CUDA else "CPU"
        config = kwargs.get("config") or ConfigProto(allow_soft_placement=kind == "GPU")
        name = f"/device:{kind}:{parsed.device_id}"
        return BackendRep(model, name, kwargs.get("target", ""), config)

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Import the model and run it once."""
        prepared = cls.prepare(model, device, **kwargs)
        try:
            return prepared.run(inputs)
        finally:
            prepared.close()

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, of the opset `opset_version=` or else the newest."""
        helper = onnx.helper
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in given.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid("", version)],
        )
        return cls.run_model(model, arrays, device, **kwargs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether this process has the device: "CPU", or "CUDA" if it has a GPU."""
        from graphspan.config import list_physical_devices

        kind, _, index = device.partition(":")
        found = {"CPU": "CPU", "CUDA": "GPU"}.get(kind)
        return found is not None and int(index or 0) < len(list_physical_devices(found))


prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
supports_device = Backend.supports_device
