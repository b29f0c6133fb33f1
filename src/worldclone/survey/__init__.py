"""Pose discovery from frames and actions alone."""
