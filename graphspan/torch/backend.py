"""`torch.compile(module, backend="graphspan")`, for inference."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphspan import errors
from graphspan.graph.defaults import container, name_scope
from graphspan.graph.graph import Graph
from graphspan.graph.tensor import Tensor
from graphspan.ops.base.core import placeholder
from graphspan.ops.state.variable_ops import SESSION_CONTAINER
from graphspan.ops.variables.variable import Variable
from graphspan.session.default import get_default_session
from graphspan.session.session import Session
from graphspan.torch import exporting, modules
from graphspan.torch.state import Sources
from graphspan.torch.tensors import spec_of, to_torch


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """What PyTorch hands to a backend takes the parameters and buffers as arguments too."""

    def __init__(self, traced: torch.fx.GraphModule) -> None:
        super().__init__()
        self.traced = traced

    def forward(self, given: Sequence[Any]) -> Any:
        return self.traced(*given)


class _Weight:
    """A variable in one session, which is sent a tensor again only if that changes."""

    def __init__(self, like: torch.Tensor) -> None:
        self.spec = spec_of(like)
        self.variable = Variable(placeholder(*self.spec[:2]), False, [], name="weight")
        self.state: object = None
        # While it lives, no other tensor can have its id.
        self.sent: torch.Tensor | None = None


# By the id of the tensor that each was made for. PyTorch compiles a module again for new shapes.
_WEIGHTS = weakref.WeakKeyDictionary[Session, dict[int, _Weight]]()


class _Imported:
    """In one session. The weights are variables there, which other imports share."""

    def __init__(self, program: Any, weights: dict[int, torch.Tensor], session: Session) -> None:
        self._weights: dict[int, _Weight] = {}
        shared = _WEIGHTS.setdefault(session, {})
        with session.graph.as_default(), name_scope("compiled"), container(SESSION_CONTAINER):
            for position, tensor in weights.items():
                own = shared.get(id(tensor))
                if own is None or own.spec != spec_of(tensor) or own in self._weights.values():
                    own = shared[id(tensor)] = _Weight(tensor)
                self._weights[position] = own
            bound = {f"given/{at}": own.variable for at, own in self._weights.items()}
            sources = Sources(torch.nn.Module(), {}, None, {}, {})
            self._model, self._results, self._changed = modules.import_program(
                program, sources, False, bound
            )

    def _send_weights(self, session: Session, given: Sequence[Any], all_of_them: bool) -> None:
        stale = {
            own: given[position]
            for position, own in self._weights.items()
            if all_of_them or own.state != _state_of(given[position])
        }
        if stale:
            for own in stale:  # A step that fails may have changed any of them.
                own.state = None
            feeds = {own.variable.initial_value: tensor for own, tensor in stale.items()}
            session.run([own.variable.initializer for own in stale], feeds)
            for own, tensor in stale.items():
                own.state, own.sent = _state_of(tensor), tensor

    def __call__(self, session: Session, given: Sequence[Any]) -> list[Any]:
        self._send_weights(session, given, all_of_them=False)
        places = {key: int(key.removeprefix("given/")) for key in self._model.inputs}
        feeds = {
            x: given[places[key]]
            for key, x in self._model.inputs.items()
            if places[key] not in self._weights
        }
        ours = [own for own in self._results if isinstance(own, Tensor)]
        try:
            values, changed = session.run([ours, self._changed], feeds)
        except errors.FailedPreconditionError:  # A task has restarted, without its variables.
            self._send_weights(session, given, all_of_them=True)
            values, changed = session.run([ours, self._changed], feeds)
        with torch.no_grad():
            for key, value in changed.items():
                given[places[key]].copy_(to_torch(value))
        fetched = dict(zip(ours, map(to_torch, values), strict=True))
        return [fetched[own] if isinstance(own, Tensor) else own for own in self._results]


def _state_of(weight: torch.Tensor) -> object:
    """One that is made under `inference_mode` does not count its changes, and so is always new."""
    return object() if weight.is_inference() else (id(weight), weight.data_ptr(), weight._version)


class _NoBackward(torch.autograd.Function):  # type: ignore[misc]
    """Without it, a backward pass would take the results for constants."""

    @staticmethod
    def forward(context: Any, result: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        return result.clone()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise RuntimeError(
            "torch.compile's backend graphspan is for inference; "
            "to train, use gs.import_torch(module, ..., trainable=True)"
        )


def compile_graph(traced: torch.fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    """Each call runs on the session that is open then, or else on one in this process."""
    symbolic = [node.meta["example_value"] for node in traced.graph.find_nodes(op="placeholder")]
    results = [
        getattr(own, "meta", {}).get("example_value") for own in traced.graph.output_node().args[0]
    ]
    dynamic = list(map(_dynamic_shape, symbolic))
    is_weight = [
        own is None
        and (isinstance(x, torch.nn.Parameter) or hasattr(x, "_dynamo_static_input_type"))
        for x, own in zip(examples, dynamic, strict=True)
    ]
    programs: list[Any] = []
    imports = weakref.WeakKeyDictionary[Session, _Imported]()

    def run(*given: Any) -> list[Any]:
        session = get_default_session() or _own_session()
        if not programs:
            programs.append(exporting.export(_Flat(traced), (list(given),), None, (dynamic,)))
        if session not in imports:
            weights = {position: x for position, x in enumerate(given) if is_weight[position]}
            imports[session] = _Imported(programs[0], weights, session)
        values = imports[session](session, given)
        sources = [x for x in given if isinstance(x, torch.Tensor) and x.requires_grad]
        return [_as_traced(value, own, sources) for value, own in zip(values, results, strict=True)]

    return run


@functools.cache
def _own_session() -> Session:
    return Session(graph=Graph())


def _dynamic_shape(example: Any) -> Any:
    if isinstance(example, torch.SymInt):
        return torch.export.Dim.AUTO
    lengths = enumerate(getattr(example, "shape", ()))
    return {axis: torch.export.Dim.AUTO for axis, n in lengths if type(n) is not int} or None


def _as_traced(value: Any, example: Any, sources: Sequence[torch.Tensor]) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if not isinstance(example, torch.Tensor):
        return value.item()
    return _NoBackward.apply(value, *sources) if example.requires_grad else value
