"""The errors for TensorFlow names that graphspan does not have."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

_PAGE = "docs/guides/porting.md lists what is absent and what to use instead"

# What to do instead, and the names that it is for, without the leading `tf.`.
_ADVICE = {
    "contrib has only its commonest names; layers, nn and data have most of the others": """
        contrib.learn contrib.seq2seq contrib.eager contrib.data contrib.layers.layer_norm""",
    "pass the arguments to each layer, or bind them with functools.partial": """
        contrib.slim.arg_scope contrib.framework.arg_scope""",
    "give TFRecordDataset or TextLineDataset a dataset of names, and num_parallel_reads": """
        data.Dataset.interleave data.Dataset.flat_map data.experimental.parallel_interleave""",
    "pad in a map, or batch records and parse them with FixedLenSequenceFeature": """
        data.Dataset.padded_batch""",
    "there is no Keras or Estimator; use layers and train.MonitoredTrainingSession": """
        keras estimator feature_column distribute tpu""",
    "use a FIFOQueue for each priority": "PriorityQueue",
    "split the line in a dataset's py_func": "decode_csv io.decode_csv",
    "use gfile": "io.gfile",
    "there are no bundled data sets; load arrays with NumPy or scikit-learn": "examples",
    "call the cell in a while_loop": "nn.raw_rnn",
    "compute it with scan": "nn.ctc_loss",
    "summaries are scalars, histograms and images": """
        summary.audio summary.text summary.tensor_summary""",
    "use TensorBoard's own reader": "train.summary_iterator",
    "use a timeline; see docs/guides/profiling.md": "profiler train.ProfilerHook",
    "use map_fn": "vectorized_map",
    "use boolean_mask, gather and scatter_nd": "dynamic_partition dynamic_stitch",
    "use py_func": "py_function",
    "use Print, or fetch the value": "print",
    "use config.list_logical_devices(), and any test framework": "test",
    "TensorFlow's files are only read; use import_tensorflow, or train.Saver": """
        saved_model graph_util lite
        train.export_meta_graph train.write_graph train.Checkpoint
        train.CheckpointManager train.warm_start""",
    "graph mode is the only mode; build a graph, and run it in a Session": """
        enable_eager_execution enable_v2_behavior function GradientTape Module autograph
        compat.v2""",
    "there are no sparse or ragged tensors; use gather, scatter_nd and unsorted_segment_sum": """
        SparseTensor sparse.SparseTensor sparse_placeholder sparse_to_dense
        sparse_tensor_dense_matmul RaggedTensor ragged nn.embedding_lookup_sparse""",
    "there are no lookup tables; map words to ids in Python": "lookup",
    "use linalg.eigh for a symmetric matrix, or else py_func": "linalg.eig",
    "TensorFlow's private modules have no counterpart; use the public names": "python core",
}

ABSENT = {name: advice for advice, names in _ADVICE.items() for name in names.split()}


def explainer(
    module: str, lazy: Mapping[str, str] | None = None, kind: str = "module"
) -> Callable[[str], Any]:
    """A `__getattr__` for a public module or class, whose error points to the porting page.

    `lazy` lists, under each module that has them, the names to import at their first use.
    """
    sources = {name: source for source, names in (lazy or {}).items() for name in names.split()}

    def explain(name: str) -> Any:
        if source := sources.get(name):
            return getattr(importlib.__import__(source, fromlist=[name]), name)
        missing = f"{kind} {module!r} has no attribute {name!r}"
        path = f"{module}.{name}".removeprefix("graphspan.").removeprefix("compat.v1.")
        if advice := ABSENT.get(path):
            raise AttributeError(f"{missing}: {advice}. {_PAGE}")
        if name.startswith("_"):
            raise AttributeError(missing)
        raise AttributeError(f"{missing}. If it is TensorFlow's, {_PAGE}")

    return explain
