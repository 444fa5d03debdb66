"""Running steps for a session: feeds, fetches, futures, traces and errors."""
