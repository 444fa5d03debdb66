"""The options of a session and of a step."""
