"""The rows of `speed.py`. Each makes its own imports, so that they count towards its time."""
