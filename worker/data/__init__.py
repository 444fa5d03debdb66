"""Input pipelines, and the elements that they pass between devices."""
