"""A worker: owns a task's devices and variables, and runs its compiled partitions."""
