"""The master: plans each signature once, then starts steps and gathers their results."""
