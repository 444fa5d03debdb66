"""Reading a model's file and its weights."""
