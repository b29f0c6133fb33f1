"""Mapping with the wall renderer: the only part of the survey that moves its walls."""
