"""What sessions, masters and workers say to each other."""
