"""Plain NumPy source on Arrays, against the same source on NumPy and on `dask.array`."""
