"""Graphs as users build them, and the plain nodes that masters and workers plan with."""
