"""The ops behind `gs.Array`, for what NumPy does and TensorFlow 1 does not, or does otherwise."""
