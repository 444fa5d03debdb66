"""Reductions, scans, sorting and ranges. `elementwise` has the arithmetic."""
