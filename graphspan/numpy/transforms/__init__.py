"""`jit`, `grad`, and loops and branches: all that traces a function of Arrays."""
