"""The training loop that every family shares. It needs torch and its kin, nothing else."""
