"""Ops with which several devices or replicas split, exchange and combine their values."""
