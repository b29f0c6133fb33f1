"""Measuring clones on held-out episodes, and the report (docs/evaluation.md)."""
