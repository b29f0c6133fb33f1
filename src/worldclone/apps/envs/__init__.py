"""Clones and real worlds as Gymnasium environments (docs/gymnasium.md)."""
