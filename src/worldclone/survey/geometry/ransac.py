"""RANSAC for the pose of a rigid segment, from matches of which most may be wrong."""

import numba
import numpy as np

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import Complex, Indices

HEADING_TOLERANCE = 0.25
"""Radians, for a match to support a proposal."""
SEEDS = 64
"""The most matches from which proposals are grown."""
PROPOSALS = 10


@numba.njit(cache=True, nogil=True)
def propose(
    own: Complex, own_heading: Floats, other: Complex, other_heading: Floats, tolerance: float
) -> tuple[Complex, Floats, Indices]:
    """Distinct rigid motions that carry many `own` poses onto `other`, and how many each does."""
    count = len(own)
    turns = np.exp(1j * (other_heading - own_heading))
    explained = np.zeros(count, np.bool_)
    shifts, rotations = np.empty(SEEDS, np.complex128), np.empty(SEEDS, np.complex128)
    support = np.empty(SEEDS, np.int64)
    near, lever = np.cos(HEADING_TOLERANCE), (tolerance / HEADING_TOLERANCE) ** 2
    found = 0
    for seed in range(0, count, max(1, -(-count // SEEDS))):
        if explained[seed]:
            continue
        rotation, centre, target, agreeing = turns[seed], own[seed], other[seed], 1
        # The rotation's error swings far points aside, less with every fit.
        for swing in (0.15, 0.05, 0.02):
            total, own_sum, other_sum, product = 0, 0j, 0j, 0j
            for m in range(count):
                if (turns[m] * rotation.conjugate()).real > near:
                    arm = own[m] - centre
                    gap = other[m] - target - rotation * arm
                    slack = tolerance**2 + swing**2 * (arm.real**2 + arm.imag**2)
                    if gap.real**2 + gap.imag**2 < slack:
                        total += 1
                        own_sum += own[m]
                        other_sum += other[m]
                        product += other[m] * own[m].conjugate() + lever * turns[m]
                        explained[m] |= swing < 0.03
            if total:
                centre, target, agreeing = own_sum / total, other_sum / total, total
                product -= other_sum * centre.conjugate()
                rotation = product / abs(product)
        same = (rotations[:found] * rotation.conjugate()).real > near
        same &= np.abs(shifts[:found] + rotations[:found] * centre - target) < 1.5 * tolerance
        slot = int(np.argmax(same)) if same.any() else found
        if slot == found or agreeing > support[slot]:
            shifts[slot], rotations[slot] = target - rotation * centre, rotation
            support[slot] = agreeing
        found = max(found, slot + 1)
    best = np.argsort(-support[:found], kind="mergesort")[:PROPOSALS]
    return shifts[best], np.angle(rotations[best]), support[best]
