"""Input pipelines made of queues: their runners, and the functions that produce and batch."""
