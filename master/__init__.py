"""The master: plans each kind of step once, then starts steps and gathers their results."""
