"""Recurrent cells, and the loops that run them over a sequence. `nn` has their public names."""
