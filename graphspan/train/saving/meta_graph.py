"""`import_meta_graph`. The importer that it calls is loaded by its first use."""

from collections.abc import Callable, Mapping
from typing import Any

from graphspan.graph import hooks
from graphspan.train.saving.saver import Saver


def import_meta_graph(
    meta_graph_or_file: Any,
    clear_devices: bool = False,
    import_scope: str | None = None,
    *,
    input_map: Mapping[str, Any] | None = None,
    devices: str | Mapping[str, Any] | Callable[[str], Any] = "keep",
    skip_unsupported: bool = False,
) -> Saver | None:
    """Add the graph in a `.meta` file of TensorFlow's, with its variables and collections.

    Returns a `Saver` that restores the checkpoints of that graph, or None if it has no variables.
    The nodes keep their names, under `import_scope` if that is given. `clear_devices` is short for
    `devices="clear"`. The other arguments, and the errors, are those of `import_graph_def`.
    """
    arguments = "clear" if clear_devices else devices, import_scope, input_map or {}
    saver: Saver | None = hooks.tensorflow["import_meta_graph"](
        meta_graph_or_file, *arguments, skip_unsupported
    )
    return saver
