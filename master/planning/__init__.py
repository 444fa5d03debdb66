"""Running the passes for a signature, and working out the messages of its steps."""
