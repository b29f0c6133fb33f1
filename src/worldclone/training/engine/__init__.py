"""The training loop, with its checkpoints, logs and processes."""
