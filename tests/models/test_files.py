"""Finding a model's folder and its weights."""

import json
import shutil
import subprocess
import sys

import huggingface_hub
import pytest
from support.decoders import SMOLLM, TINY, tensor_shapes, write_config, write_model

from graphspan.models.files import model_folder, weight_files

INDEX = "model.safetensors.index.json"


@pytest.mark.parametrize("shards", [1, 3])
def test_every_tensor_has_its_file(tmp_path, shards):
    files = weight_files(write_model(tmp_path, shards=shards))
    assert files.keys() == tensor_shapes(TINY).keys()
    assert set(files.values()) == set(tmp_path.glob("*.safetensors"))


@pytest.mark.parametrize("file", ["../a.safetensors", "/a.safetensors", "config.json", "", 3])
def test_an_index_names_only_safetensors_files_in_its_folder(tmp_path, file):
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": {"w": file}}))
    with pytest.raises(ValueError, match="no safetensors file in its folder"):
        weight_files(tmp_path)


def test_a_missing_or_wrong_shard_is_named(tmp_path):
    first, second = sorted(write_model(tmp_path, shards=2).glob("*.safetensors"))
    shutil.copy(first, second)
    with pytest.raises(ValueError, match=f"in {second.name}, which lacks it"):
        weight_files(tmp_path)
    second.unlink()
    with pytest.raises(FileNotFoundError, match=second.name):
        weight_files(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a safetensors file"),
        (b"<html>Not found</html>", "not a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_of_another_kind_is_named(tmp_path, content, message):
    (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        weight_files(tmp_path)


@pytest.mark.parametrize(
    ("file", "advice"), [("pytorch_model.bin", "save_pretrained"), ("q4.gguf", "GGUF files")]
)
def test_other_formats_get_advice(tmp_path, file, advice):
    (tmp_path / file).touch()
    with pytest.raises(FileNotFoundError, match=rf"no config\.json.*{advice}"):
        model_folder(tmp_path)
    with pytest.raises(ValueError, match=f"a model is a folder.*{advice}"):
        model_folder(tmp_path / file)
    with pytest.raises(FileNotFoundError, match=rf"neither model\.safetensors.*{advice}"):
        weight_files(write_config(tmp_path))


def test_a_folder_needs_no_hub_and_a_name_says_which_extra_has_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    folder = write_config(tmp_path / "owner" / "model")
    assert model_folder("owner/model") == folder
    for mistyped in ["./owner/modle", "modle", "owner/model/x", tmp_path / "x"]:
        with pytest.raises(FileNotFoundError, match="no such folder"):
            model_folder(mistyped)
    with pytest.raises(ImportError, match=r"huggingface_hub.*\[models\]"):
        model_folder("owner/other")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The folder whose files the Hub gives for any name. Without it, the Hub knows no model."""
    remote, cache = tmp_path / "remote", tmp_path / "cache"

    def download(name, allow_patterns, tqdm_class):
        if not remote.exists():
            raise OSError("404 Client Error.\n\nRepository Not Found")
        cache.mkdir(exist_ok=True)
        for file in allow_patterns:
            if (remote / file).exists():
                shutil.copy(remote / file, cache)
        return str(cache)

    def download_one(name, file, revision):
        assert revision == cache.name
        if not (remote / file).exists():
            raise OSError("Entry Not Found")
        shutil.copy(remote / file, cache)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_one)
    return remote


@pytest.mark.parametrize("shards", [1, 2])
def test_only_what_is_needed_is_downloaded(hub, shards):
    needed = {path.name for path in write_model(hub, shards=shards).iterdir()}
    for name in ["consolidated.safetensors", "pytorch_model.bin", "README.md"]:
        (hub / name).touch()
    assert {path.name for path in model_folder("owner/model").iterdir()} == needed


def test_an_unsupported_model_is_refused_before_its_weights_are_downloaded(hub, tmp_path):
    write_model(hub, hidden_act="gelu")
    with pytest.raises(ValueError, match="hidden_act"):
        model_folder("owner/model")
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["config.json"]


def test_a_name_that_is_found_nowhere_gives_both_reasons(hub):
    with pytest.raises(FileNotFoundError, match=r"no such folder, .*Hub.*Not Found: 'my/modle'"):
        model_folder("my/modle")
    write_config(hub)
    with pytest.raises(FileNotFoundError, match=r"did not give model\.safetensors"):
        model_folder("my/pickles")


def test_a_real_name_is_downloaded_once():
    folder = model_folder(SMOLLM)
    code = f"from graphspan.models.files import model_folder; print(model_folder({SMOLLM!r}))"
    again = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert again.stdout == f"{folder}\n"
    assert "%|" not in again.stderr
    assert weight_files(folder)["model.norm.weight"] == folder / "model.safetensors"
    assert (folder / "tokenizer.json").exists()
