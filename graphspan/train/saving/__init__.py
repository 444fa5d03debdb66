"""Saving variables, and opening a session in which they are restored or initialised."""
