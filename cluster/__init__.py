"""The only code that imports Ray: actors, and starting and stopping them."""
