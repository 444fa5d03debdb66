"""Finding a model's folder, on this machine or on the Hugging Face Hub, and its weights in it."""

import contextlib
import errno
import importlib
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

import graphspan as gs
from graphspan.models.config import read_config
from graphspan.models.settings import read_json

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SMALL_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    _INDEX,
]
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_OTHER_FORMATS = {
    "*.gguf": "GGUF files are not read; use the model that it was made from",
    "*.bin": "PyTorch's pickles are not read; save it again with transformers' save_pretrained",
    "*.pth": "PyTorch's pickles are not read; use the model's Hugging Face form",
    "*.onnx": "ONNX files are read by gs.import_onnx and `graphspan run`",
}


def from_extra(module: str) -> ModuleType:
    """Import a package of the extra `models`, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}, which is in graphspan's extra `models`: "
            "in graphspan's folder, run pip install '.[models]'",
            name=module,
        ) from error


def model_folder(model: str | os.PathLike[str]) -> Path:
    """The absolute path of a folder, or of the download of a Hub name such as "owner/model".

    A download takes the config, the tokenizer and the safetensors weights, and the weights only
    once the config is known to be supported. Raises FileNotFoundError if there is no such model.
    """
    path = Path(model).expanduser()
    if path.is_file():
        advice = [text for pattern, text in _OTHER_FORMATS.items() if path.match(pattern)]
        raise ValueError(". ".join([f"{path} is a file, but a model is a folder", *advice]))
    if path.is_dir():
        if not (path / "config.json").exists():
            raise _missing(path, "it has no config.json")
        return path.absolute()
    if not isinstance(model, str) or not _HUB_NAME.fullmatch(model):
        problem = "no such folder" + ", and not a Hub name like owner/model" * (model == str(model))
        raise FileNotFoundError(errno.ENOENT, problem, str(model))
    return _download(model)


def _download(name: str) -> Path:
    hub, bar = from_extra("huggingface_hub"), from_extra("huggingface_hub.utils").tqdm

    class NoBar(bar):  # type: ignore[misc,valid-type]
        """A snapshot would draw its bar even if every file is here already."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})

    with _asking_the_hub(name):
        folder = Path(hub.snapshot_download(name, allow_patterns=_SMALL_FILES, tqdm_class=NoBar))
    if not (folder / "config.json").exists():
        raise _missing(Path(name), "it has no config.json")
    read_config(folder)
    shards = set(_indexed(folder).values()) if (folder / _INDEX).exists() else {_SINGLE}
    for shard in sorted(shards):
        with _asking_the_hub(name, shard):
            hub.hf_hub_download(name, shard, revision=folder.name)
    return folder


@contextlib.contextmanager
def _asking_the_hub(name: str, what: str = "it") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each of the Hub's HTTP clients has classes of its own.
        if isinstance(error, OSError) and error.filename is not None:
            raise
        cause = " ".join(str(error).split())
        problem = f"no such folder, and the Hugging Face Hub did not give {what}: {cause}"
        raise FileNotFoundError(errno.ENOENT, problem, name) from error


def weight_files(folder: str | os.PathLike[str]) -> dict[str, Path]:
    """The safetensors file that holds each of a model's tensors, by the tensor's name."""
    folder = Path(folder)
    if (folder / _SINGLE).exists():
        return dict.fromkeys(gs.list_safetensors(folder / _SINGLE), folder / _SINGLE)
    if not (folder / _INDEX).exists():
        raise _missing(folder, f"it has neither {_SINGLE} nor {_INDEX}")
    files = {name: folder / file for name, file in _indexed(folder).items()}
    held = {path: set(gs.list_safetensors(path)) for path in sorted(set(files.values()))}
    for name, path in files.items():
        if name not in held[path]:
            raise ValueError(f"{folder / _INDEX} puts {name!r} in {path.name}, which lacks it")
    return files


def _indexed(folder: Path) -> dict[str, str]:
    index = folder / _INDEX
    files = read_json(index).get("weight_map")
    if not isinstance(files, dict) or not files:
        raise ValueError(f"{index}: 'weight_map' must give the file of each tensor")
    for name, file in files.items():
        # Only the name is checked: in the Hub's cache, every file is a link that leads outside.
        path = PurePosixPath(file) if isinstance(file, str) else None
        if not path or path.is_absolute() or ".." in path.parts or path.suffix != ".safetensors":
            raise ValueError(
                f"{index} puts {name!r} in {file!r}, which is no safetensors file in its folder"
            )
    return files


def _missing(folder: Path, problem: str) -> FileNotFoundError:
    advice = [text for pattern, text in _OTHER_FORMATS.items() if any(folder.glob(pattern))]
    return FileNotFoundError(errno.ENOENT, ". ".join([problem, *advice[:1]]), str(folder))
