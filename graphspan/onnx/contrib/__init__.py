"""The converters of onnxruntime's ops for transformers. Importing this package registers them."""

from graphspan.onnx.contrib import attention, fusions, quantized  # noqa: F401
