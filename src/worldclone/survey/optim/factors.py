"""Linearised factors on single poses."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import bsr_array, csr_array

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import Indices

LONGEST_MOVE = np.array([1.5, 1.5, 0.4])


class UnaryFactors(NamedTuple):
    """Of N poses. A change d in x, y and heading costs ½ dᵀ information d − rhs·d."""

    information: Floats
    """(N, 3, 3)."""
    rhs: Floats
    """(N, 3)."""

    def summed(self, frames: Indices, count: int) -> "UnaryFactors":
        """Each of these belongs to one of `count` frames."""
        total = UnaryFactors(np.zeros((count, 3, 3)), np.zeros((count, 3)))
        for sums, part in zip(total, self, strict=True):
            np.add.at(sums, frames, part.astype(float))
        return total

    def normal_equations(self) -> tuple[csr_array, Floats]:
        rows = np.arange(len(self.rhs) + 1)
        return csr_array(bsr_array((self.information, rows[:-1], rows))), self.rhs.flatten()

    def times(self, change: Floats) -> Floats:
        """(N, 3): the information times a change (N, 3)."""
        return np.einsum("nij,nj->ni", self.information, change)


def bounded(change: Floats) -> Floats:
    """(N, 3), cut short where it goes farther than any photometric Jacobian can be trusted."""
    lengths = np.linalg.norm(change / LONGEST_MOVE, axis=1, keepdims=True)
    return change / lengths.clip(min=1)


def pose_priors(gaps: Floats, weights: Floats) -> UnaryFactors:
    """Factors that draw poses across gaps (..., 3), with weights of the same shape."""
    return UnaryFactors(weights.reshape(-1, 3, 1) * np.eye(3), (weights * gaps).reshape(-1, 3))
