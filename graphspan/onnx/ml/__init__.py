"""Converters for classical machine learning: `ai.onnx.ml`, and the ops exported along with it.

Where ONNX leaves a result open, it is onnxruntime's. Importing this package registers them all.
"""

from graphspan.onnx.ml import encoders, linear, maps, preprocessing, svm, text, trees  # noqa: F401
