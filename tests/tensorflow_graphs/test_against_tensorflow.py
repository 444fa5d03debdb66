"""Comparisons with files that TensorFlow writes now. TENSORFLOW_PYTHON names its interpreter."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import tensorflow_graphs as files

import graphspan as gs

PYTHON = os.environ.get("TENSORFLOW_PYTHON")
KERAS_MODELS = ["mobilenet", "transformer", "recurrent", "assorted"]
MODELS = [f"{name}_keras{version}" for name in KERAS_MODELS for version in (2, 3)]
MODELS += ["frozen_mobilenet_keras2.pb", "frozen_mobilenet_keras3.pb", "efficientnet"]

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(
        not PYTHON, reason="set TENSORFLOW_PYTHON to a Python with tensorflow and tf_keras"
    ),
]


def write(script, *arguments):
    command = [PYTHON, "-B", Path(__file__).parent / "writers" / script, *arguments]
    subprocess.run(command, check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write("large_models.py", path := tmp_path_factory.mktemp("models"))
    return path


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    write("training_graphs.py", path := tmp_path_factory.mktemp("checkpoints"))
    return path


def test_each_op_gives_tensorflows_results_for_other_inputs(tmp_path):
    write("op_cases.py", tmp_path, "1")
    cases = files.op_cases(tmp_path)
    assert cases.keys() == files.op_cases(files.DATA).keys()
    for name, case in cases.items():
        print(name)  # Shown for a failure.
        files.check_op_case(case)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("workers", [1, 2])
def test_a_keras_model_gives_tensorflows_outputs(name, workers, folder, cluster, fresh_graph):
    with gs.device(files.alternating(40) if workers == 2 else "/job:worker/task:0"):
        model = gs.import_tensorflow(folder / name)
    [expected] = files.results_of(folder / name)[1].values()
    assert np.abs(expected[0] - expected[1]).max() > 1e-3  # The input matters.
    with gs.Session(cluster.target, config=gs.ConfigProto(isolate_session_state=True)) as session:
        files.check_outputs(session, model, folder / name, 1e-4)
        assert len(files.tasks_used(session, model, folder / name)) == workers


@pytest.mark.parametrize("use_resource", [False, True])
def test_every_optimizer_resumes(use_resource, checkpoints, fresh_graph):
    with gs.Session() as session:
        files.resume_training(session, checkpoints / f"optimizers_{use_resource}")


def test_a_dynamic_rnn_with_batch_norm_and_dropout_resumes(checkpoints, fresh_graph):
    inputs, expected = files.results_of(checkpoints / "rnn")
    with gs.Session() as session:
        files.resume_training(session, checkpoints / "rnn")
        feeds = {f"{key}:0": x for key, x in (inputs | {"is_training": False}).items()}
        np.testing.assert_allclose(session.run("loss:0", feeds), expected["test_loss"], 1e-4)
