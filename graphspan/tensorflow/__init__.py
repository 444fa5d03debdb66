"""TensorFlow's file formats, read with no TensorFlow installed. Each module loads at its first use.

`graphs` builds graphs, and so stands above the ops. The other modules only read and write files,
and kernels import them.
"""
