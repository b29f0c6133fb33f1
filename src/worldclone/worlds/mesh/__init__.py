"""Worlds made of triangles: a file's, or generated ones."""
