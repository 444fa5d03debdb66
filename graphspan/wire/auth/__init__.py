"""Admitting only the holders of the token."""
