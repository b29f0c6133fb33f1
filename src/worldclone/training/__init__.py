"""The training loop, its settings and the stages of each method."""
