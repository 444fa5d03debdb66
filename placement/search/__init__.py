"""Searching for a good placement."""
