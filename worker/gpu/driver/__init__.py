"""What talks to CUDA through CuPy: finding cards, their memory, and the array module."""
