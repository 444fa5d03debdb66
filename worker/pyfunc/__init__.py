"""Running the user's Python, and passing on what it prints."""
