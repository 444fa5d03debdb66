"""Generated uses of every ONNX op, and how they are compared with onnxruntime."""

from support.onnx_cases import elementwise, layers, layout, programs, reductions  # noqa: F401
