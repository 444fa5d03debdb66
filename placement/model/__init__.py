"""Predicting the time and the memory of a placed step."""
