"""Summaries of tensors, and the files from which TensorBoard shows them."""

from graphspan.summary.messages import Summary
from graphspan.summary.nodes import histogram, merge, merge_all, scalar
from graphspan.summary.writer import FileWriter, FileWriterCache

__all__ = ["FileWriter", "FileWriterCache", "Summary", "histogram", "merge", "merge_all", "scalar"]
