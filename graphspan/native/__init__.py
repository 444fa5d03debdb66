"""The small compiled core, which is optional, and its loader."""
