"""`Array` itself: its views, its subscripts, ufuncs, and how NumPy's calls reach it."""
