"""Files that TensorFlow wrote, with its results, and graphs made on the spot.

The scripts in tests/tensorflow_graphs/writers wrote the files: `samples.py DATA` and
`op_cases.py DATA 0`.
"""

import json
import lzma
from pathlib import Path

import numpy as np
from google.protobuf import text_format

import graphspan as gs
from graphspan.tensorflow import schemas

DATA = Path(__file__).parents[1] / "tensorflow_graphs" / "data"


def results_of(path):
    """The inputs that TensorFlow gave a model, and its outputs."""
    with np.load(path.with_suffix(".npz")) as arrays:
        return [
            {key.removeprefix(side): arrays[key] for key in arrays if key.startswith(side)}
            for side in ("in/", "out/")
        ]


def check_outputs(session, model, path, tolerance=1e-5):
    inputs, expected = results_of(path)
    assert (model.inputs.keys(), model.outputs.keys()) == (inputs.keys(), expected.keys())
    actual = session.run(model.outputs, {model.inputs[key]: x for key, x in inputs.items()})
    for key, y in expected.items():
        np.testing.assert_allclose(actual[key], y, tolerance, tolerance, strict=True)


def alternating(every):
    """A device function that changes workers after that many nodes."""
    return lambda node: f"/job:worker/task:{node.graph.version // every % 2}"


def tasks_used(session, model, path):
    feeds = {model.inputs[key]: x for key, x in results_of(path)[0].items()}
    devices = session.explain(model.outputs, feeds).devices
    return {gs.DeviceSpec.from_string(own.device).task for own in devices}


def op_cases(folder):
    return json.loads(lzma.decompress((folder / "ops.json.xz").read_bytes()))


def check_op_case(case):
    inputs, expected = (
        [np.frombuffer(bytes.fromhex(data), dtype).reshape(shape) for dtype, shape, data in arrays]
        for arrays in (case["inputs"], case["outputs"])
    )
    with gs.Graph().as_default(), gs.Session() as session:
        graph_def = gs.GraphDef.FromString(bytes.fromhex(case["graph"]))
        outputs = gs.import_graph_def(graph_def, None, [f"out{n}:0" for n in range(len(expected))])
        actual = session.run(outputs, {f"import/in{at}:0": x for at, x in enumerate(inputs)})
    for at, (y, want) in enumerate(zip(map(np.asarray, actual), expected, strict=True)):
        if want.dtype.kind in "fc":
            np.testing.assert_allclose(y, want, 2e-4, 2e-5, strict=True, err_msg=f"output {at}")
        else:
            y = y.astype(bytes) if y.dtype == object else y
            np.testing.assert_array_equal(y, want, strict=True, err_msg=f"output {at}")


def resume_training(session, path, **options):
    """Check the losses of the steps after the checkpoint, and return the Saver."""
    saver = gs.train.import_meta_graph(f"{path}.meta", **options)
    saver.restore(session, str(path))
    (inputs, expected), losses = results_of(path), []
    feeds = {f"{key}:0": x for key, x in inputs.items()}
    for _ in expected["losses"]:
        for update in gs.get_collection("train_op"):
            session.run(update, feeds)
        losses.append(session.run("loss:0", feeds))
    np.testing.assert_allclose(losses, expected["losses"], 1e-4)
    return saver


def graph_def(text):
    return text_format.Merge(text, schemas.GraphDef())


def node(name, op, *inputs, keyword="node", **attributes):
    """A node in text form. An attribute is the text of its value, such as "i: 3"."""
    fields = [f'input: "{own}"' for own in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {text} }} }}' for key, text in attributes.items()]
    return f'{keyword} {{ name: "{name}" op: "{op}" {" ".join(fields)} }}\n'
