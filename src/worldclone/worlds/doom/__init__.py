"""Worlds that ViZDoom runs."""
