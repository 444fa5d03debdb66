"""Running the steps of compiled plans, for each session."""
