"""What became of each free stride: it was made, it slid along an obstacle, or it stopped.

Contacts happen close to things, where monocular depth is poor and so is the length of a measured
stride. Its direction is still right, and for a slide the direction gives the length.
"""

from typing import NamedTuple

import numba
import numpy as np

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import Complex, Mask

_ANGLES = np.radians(np.arange(-80, 81, 10))
_SLIDES = np.cos(_ANGLES) * np.exp(1j * _ANGLES)
OUTCOMES = np.concatenate([[1], _SLIDES, _SLIDES / 2, [0]])
"""As factors of the free stride: free, then slides without and with friction, and a stop."""
CHANCES = np.concatenate([[1], np.full(17, 0.6 / 17), np.full(17, 0.15 / 17), [0.25]])
"""Of the first if there is no contact, and of the others if there is."""
SCALES, SCALE_CHANCES = np.array([[0.6, 0.8, 1, 1.25, 1.7, 2.5, 4], [4, 20, 45, 20, 7, 3, 1]])
"""A measured stride's length over the true one's, and how often it is so."""
TOUCHING, LEAVING = 0.04, 0.2
"""The chances in each step that a contact begins and ends."""
TAIL = 3
"""The power by which a measurement's density falls with its squared distance."""


class Strides(NamedTuple):
    mean: Complex
    covariance: Floats
    """(N, 2, 2)."""
    contact: Floats
    """(N,) its probability."""


def explain_strides(free: Complex, measured: Complex, covariance: Floats, starts: Mask) -> Strides:
    """Of N steps in segments that have `starts`. `covariance` (N, 2, 2) is the measurements'."""
    likelihoods = _likelihoods(free, measured, np.linalg.inv(covariance)) * CHANCES
    touched = likelihoods[:, 1:].sum(1)
    contact = _smooth(likelihoods[:, 0], touched, starts)
    shares = np.column_stack([1 - contact, likelihoods[:, 1:] * (contact / touched)[:, None]])
    mean = shares @ OUTCOMES
    spread = np.abs(free) ** 2 * (shares @ np.abs(OUTCOMES) ** 2 - np.abs(mean) ** 2)
    skew = free**2 * (shares @ OUTCOMES**2 - mean**2)
    moments = np.stack([spread + skew.real, skew.imag, skew.imag, spread - skew.real], 1) / 2
    return Strides(free * mean, moments.reshape(-1, 2, 2), contact)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _likelihoods(free: Complex, measured: Complex, information: Floats) -> Floats:
    found = np.zeros((len(free), len(OUTCOMES)))
    for n in range(len(free)):
        xx, xy, yy = information[n, 0, 0], information[n, 0, 1], information[n, 1, 1]
        for k in range(len(OUTCOMES)):
            for s in range(len(SCALES)):
                gap = measured[n] - SCALES[s] * OUTCOMES[k] * free[n]
                square = xx * gap.real**2 + 2 * xy * gap.real * gap.imag + yy * gap.imag**2
                found[n, k] += SCALE_CHANCES[s] / (1 + square / (2 * TAIL)) ** TAIL
    return found


@numba.njit(cache=True, nogil=True)
def _smooth(free: Floats, touched: Floats, starts: Mask) -> Floats:
    """The forward-backward algorithm, from each step's likelihoods without and with a contact."""
    contact, belief = np.empty(len(free)), 0.0
    for n in range(len(free)):
        prior = belief * (1 - LEAVING) + (1 - belief) * TOUCHING
        belief = prior * touched[n] / (prior * touched[n] + (1 - prior) * free[n])
        contact[n] = belief = TOUCHING / (TOUCHING + LEAVING) if starts[n] else belief
    for n in range(len(free) - 2, -1, -1):
        if not starts[n + 1]:
            prior = contact[n] * (1 - LEAVING) + (1 - contact[n]) * TOUCHING
            later = contact[n + 1]
            contact[n] *= (1 - LEAVING) * later / prior + LEAVING * (1 - later) / (1 - prior)
    return contact
