"""Clones and their sources as Gymnasium environments (docs/gymnasium.md)."""
