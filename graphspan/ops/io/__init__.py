"""Ops that reach outside the graph: files, input pipelines, summaries and Python code."""
