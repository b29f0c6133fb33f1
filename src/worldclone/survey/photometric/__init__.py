"""Comparing frames with what a renderer draws."""
