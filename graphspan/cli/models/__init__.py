"""The commands that take a model, with their inputs and results."""
