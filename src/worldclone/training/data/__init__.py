"""The training set, and batches of clips from it."""
