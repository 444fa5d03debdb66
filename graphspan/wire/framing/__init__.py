"""Messages as frames of bytes, and the interface that every transport offers."""
