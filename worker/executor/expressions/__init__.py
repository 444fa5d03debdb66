"""One iteration of a loop as expressions, found by running its kernels on symbols."""
