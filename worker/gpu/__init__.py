"""GPU devices, on CuPy. Nothing here imports CuPy until a GPU is opened."""
