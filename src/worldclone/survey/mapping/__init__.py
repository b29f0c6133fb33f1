"""Refining poses, motion model and renderer together."""
