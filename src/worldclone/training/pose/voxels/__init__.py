"""Mapping with the voxel renderer."""
