"""The only code that imports Ray: the launcher process, and the actors."""
