"""`load_decoder`: from a folder to a model on the workers."""

import os
from collections.abc import Callable

import graphspan as gs
from graphspan.models.config import read_config
from graphspan.models.decoder import Decoder, building
from graphspan.models.files import model_folder
from graphspan.models.transformer import Transformer
from graphspan.models.weights import Weights

_BITS = {"stored": None, "int8": 8, "int4": 4}


def load_decoder(
    folder: str | os.PathLike[str],
    session: gs.Session,
    mesh: gs.Mesh | None = None,
    weights: str = "stored",
    *,
    progress: Callable[[int, int], object] | None = None,
) -> Decoder:
    """Load a Llama, Mistral, Qwen2 or Qwen3 model from a Hugging Face folder or Hub name.

    Each worker reads its own part of the weights, so every host needs the folder under one path.

    mesh: its last axis splits heads and columns. If it has two, the first splits the layers. By
        default it is all tasks of the job `worker`, unless the session has `AutoPlacement`.
    weights: "stored" keeps the files' dtype; "int8" and "int4" quantise them in blocks of 32.
    progress: is called with how many parts have been loaded, and how many there are.

    Raises ValueError, with the key's name, for a config that asks for anything unsupported.
    """
    if weights not in _BITS:
        raise ValueError(f"weights must be one of {list(_BITS)}; got {weights!r}")
    if not isinstance(session, gs.Session):
        raise TypeError(f"session must be a gs.Session; got {session!r}")
    stages = _stages(session, mesh)
    path = model_folder(folder)
    config = read_config(path)
    with building(session.graph, "decoder"), gs.container(gs.SESSION_CONTAINER):
        model = Transformer(config, Weights(path, _BITS[weights]), stages)
    decoder = Decoder(path, session, model)
    try:
        for done, variables in enumerate(model.loads, 1):
            session.run([variable.initializer for variable in variables])
            if progress is not None:
                progress(done, len(model.loads))
    except BaseException:
        decoder.close()
        raise
    return decoder


def _stages(session: gs.Session, mesh: gs.Mesh | None) -> list[gs.Mesh | None]:
    """For each run of layers, a mesh of one axis."""
    if mesh is None and session.config.auto_placement is not None:
        return [None]
    if mesh is None:
        specs = [gs.DeviceSpec.from_string(device.name) for device in session.list_devices()]
        workers = [spec for spec in specs if spec.job == "worker"] or specs
        tasks = dict.fromkeys(f"/job:{spec.job}/task:{spec.task}" for spec in workers)
        mesh = gs.Mesh({"model": len(tasks)}, tasks)
    if not isinstance(mesh, gs.Mesh):
        raise TypeError(f"mesh must be a gs.Mesh, such as gs.Mesh({{'model': 2}}); got {mesh!r}")
    if len(mesh.axes) > 2:
        raise ValueError(f"mesh can have an axis for the layers and one for the heads; got {mesh}")
    *_, (name, size) = mesh.axes.items()
    return [gs.Mesh({name: size}, mesh.devices[at : at + size]) for at in range(0, mesh.size, size)]
