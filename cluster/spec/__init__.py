"""Describing a cluster: its jobs, its settings and its YAML file."""
