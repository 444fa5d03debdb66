"""Ops with which several devices or replicas combine their values."""
