"""The ops that hold, read and update a variable."""
