"""Dtypes and static shapes, and converting values to them."""
