"""Branches, loops, checks and the order of nodes."""
