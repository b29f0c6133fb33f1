"""Poses, odometry and shapes in the plane."""
