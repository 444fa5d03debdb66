"""What a MetaGraphDef says beside its graph: its tags, signatures and variables."""

from collections.abc import Iterable, Mapping
from typing import Any

from graphspan._wording import quoted
from graphspan.tensorflow import schemas
from graphspan.tensorflow.bundle import Bundle
from graphspan.tensorflow.graphs.reading.faults import Fault
from graphspan.tensorflow.graphs.reading.nodes import Ref
from graphspan.tensorflow.graphs.reading.restoring import Saved

_SERVING = "serving_default"


def meta_graph_for(saved_model: Any, tags: str | Iterable[str] | None, source: str) -> Any:
    """The one with these tags. Without any, the only one, or else that for serving."""
    found = {frozenset(own.meta_info_def.tags): own for own in saved_model.meta_graphs}
    if not found:
        raise Fault("it has no graph")
    if tags is None and len(found) == 1:
        return saved_model.meta_graphs[0]
    wanted = frozenset(["serve"] if tags is None else [tags] if isinstance(tags, str) else tags)
    if wanted not in found:
        raise ValueError(
            f"{source} has no graph with the tags {sorted(wanted)}; "
            f"give one of {', '.join(str(sorted(own)) for own in found)} as tags"
        )
    return found[wanted]


def signature_names(meta_graph: Any) -> tuple[str, ...]:
    """Without those that only a loader uses."""
    return tuple(sorted(name for name in meta_graph.signature_def if not name.startswith("__")))


def default_signature(meta_graph: Any) -> str | None:
    """The name of the only one, or else of that for serving."""
    names = signature_names(meta_graph)
    return names[0] if len(names) == 1 else _SERVING if _SERVING in names else None


def signature_for(meta_graph: Any, name: str | None, source: str) -> Any:
    """The one of this name, or else the default."""
    names = signature_names(meta_graph)
    if name is None:
        name = default_signature(meta_graph) or _SERVING
    if name not in names:
        raise ValueError(
            f"{source} has no signature {name!r}; "
            + (f"choose one of {quoted(names)}" if names else "save it with one, or give outputs")
        )
    return meta_graph.signature_def[name]


def tensors_of(infos: Mapping[str, Any]) -> dict[str, Ref]:
    """The inputs or the outputs of a signature, sorted by name."""
    for key, info in infos.items():
        if info.WhichOneof("encoding") != "name":
            raise ValueError(f"the signature's {key!r} is sparse or ragged, which graphspan lacks")
    return {key: Ref.parse(infos[key].name) for key in sorted(infos)}


def variable_defs(collection: Any, source: str) -> list[Any]:
    """The `VariableDef` messages of a collection."""
    return [
        schemas.parse_binary(schemas.VariableDef, value, f"a variable in {source}")
        for value in collection.bytes_list.value
    ]


def trainable_variables(
    meta_graph: Any, bundle: Bundle, saved: Mapping[str, Saved], source: str
) -> set[str]:
    """The names of their nodes."""
    objects = meta_graph.object_graph_def.nodes
    if not objects:
        listed = meta_graph.collection_def.get("trainable_variables")
        defs = variable_defs(listed, source) if listed else []
        return {Ref.parse(own.variable_name).node for own in defs}
    # The checkpoint lists the same objects in the same order.
    keys = {
        attribute.checkpoint_key
        for own, stored in zip(objects, bundle.object_graph().nodes, strict=False)
        for attribute in stored.attributes
        if own.variable.trainable
    }
    return {name for name, own in saved.items() if own.key in keys}
