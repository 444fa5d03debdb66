"""Training PyTorch modules on two workers, against PyTorch's DistributedDataParallel."""
