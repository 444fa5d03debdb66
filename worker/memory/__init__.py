"""What a task holds: variables and large constants, within its memory limit."""
