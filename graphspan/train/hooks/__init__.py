"""What a monitored session calls around each step."""
