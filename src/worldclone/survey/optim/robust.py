"""Weights for iteratively reweighted least squares."""

from worldclone.data.episode import Floats

STUDENT_DOF = 3
"""The degrees of freedom of the motion residuals' t distribution: a wall can come as a surprise."""


def robust_weights(residuals: Floats, scale: Floats | float) -> Floats:
    """Geman–McClure: most matches may be wrong, so a far one must count for nothing."""
    return 1 / (1 + (residuals / scale) ** 2) ** 2
