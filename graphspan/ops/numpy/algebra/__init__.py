"""The ops behind `numpy.linalg`, `numpy.fft` and products with sparse matrices."""
