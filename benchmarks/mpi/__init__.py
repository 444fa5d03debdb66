"""Loops whose every iteration communicates, against hand-written mpi4py, JAX and NumPy."""
