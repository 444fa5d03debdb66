"""What ops are built with: constants, `emit`, argument handling and shared shape rules."""
