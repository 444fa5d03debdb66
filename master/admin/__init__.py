"""Looking after a running cluster: resizing it, and its sessions, memory and log."""
