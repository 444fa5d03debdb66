"""The errors for TensorFlow names that graphspan does not have."""

from collections.abc import Callable
from typing import NoReturn

_PAGE = "docs/guides/porting.md lists what is absent and what to use instead"

# What to do instead, and the names that it is for, without the leading `tf.`.
_ADVICE = {
    "there is no contrib; layers, nn and data have most of what programs took from it": "contrib",
    "there is no Keras or Estimator; use layers and train.MonitoredTrainingSession": """
        keras estimator feature_column distribute tpu""",
    "there are no input queues or readers; use data.Dataset, or feed arrays": """
        FIFOQueue PaddingFIFOQueue PriorityQueue RandomShuffleQueue queue TFRecordReader
        TextLineReader FixedLengthRecordReader WholeFileReader train.string_input_producer
        train.input_producer train.slice_input_producer train.range_input_producer train.batch
        train.batch_join train.shuffle_batch train.shuffle_batch_join train.QueueRunner
        train.add_queue_runner train.queue_runner train.match_filenames_once""",
    "split the line in a dataset's py_func": "decode_csv io.decode_csv",
    "use gfile": "io.gfile",
    "there are no bundled data sets; load arrays with NumPy or scikit-learn": "examples",
    "there are no image ops; prepare images with NumPy, in a dataset's py_func": """
        image random_crop""",
    "there are no RNN cells; write the cell with matmul, in a while_loop or unrolled": """
        nn.rnn_cell nn.dynamic_rnn nn.static_rnn nn.bidirectional_dynamic_rnn nn.raw_rnn
        nn.static_bidirectional_rnn nn.ctc_loss""",
    "summaries are scalars and histograms": """
        summary.image summary.audio summary.text summary.tensor_summary""",
    "use TensorBoard's own reader": "train.summary_iterator",
    "use a timeline; see docs/guides/profiling.md": "profiler train.ProfilerHook",
    "use map_fn": "vectorized_map",
    "use boolean_mask, gather and scatter_nd": "dynamic_partition dynamic_stitch",
    "use py_func": "py_function",
    "use Print, or fetch the value": "print",
    "use config.list_logical_devices(), and any test framework": "test",
    "TensorFlow's file formats are not read or written; use train.Saver, or import_onnx": """
        saved_model import_graph_def graph_util lite train.import_meta_graph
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


def explainer(module: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for a public module, whose AttributeError points to the porting page."""

    def explain(name: str) -> NoReturn:
        missing = f"module {module!r} has no attribute {name!r}"
        path = f"{module}.{name}".removeprefix("graphspan.").removeprefix("compat.v1.")
        if advice := ABSENT.get(path):
            raise AttributeError(f"{missing}: {advice}. {_PAGE}")
        if name.startswith("_"):
            raise AttributeError(missing)
        raise AttributeError(f"{missing}. If it is TensorFlow's, {_PAGE}")

    return explain
