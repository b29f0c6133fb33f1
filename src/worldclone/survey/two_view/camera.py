"""The camera with which plane-sweep stereo explains the pictures best. It needs no depth."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from worldclone.data.episode import Floats
from worldclone.survey.two_view.pixels import Optics
from worldclone.survey.two_view.sweep import Neighbourhoods, cost_volumes

FRAMES, ONE_IN = 96, 8
"""About so many frames are swept, and of few only one in so many."""
EVALUATIONS = 45
FIRST_CHANGES = np.array([0.05, 0.08, 0.08])
"""Of the logarithm of the field of view's tangent, the principal point's height and the pitch."""


def fit_camera(
    pictures: NDArray[np.uint8],
    tilts: Floats,
    lens: Optics,
    pitch: float,
    near: Neighbourhoods,
    planes: Floats,
) -> tuple[Optics, float]:
    """From a guess at the lens and at the `pitch` to which the frames' `tilts` (N,) add."""
    some = near.take(slice(None, None, max(ONE_IN, len(near.sources) // FRAMES)))

    def changed(change: Floats) -> tuple[Optics, float]:
        zoom = float(np.exp(change[0]))
        return (lens[0] * zoom, lens[1] * zoom, float(lens[2] + change[1])), float(
            pitch + change[2]
        )

    def cost(change: Floats) -> float:
        own, mount = changed(change)
        return cost_volumes(pictures, tilts + mount, own, some, planes).amin(1).mean().item()

    simplex = np.vstack([np.zeros(3), np.diag(FIRST_CHANGES)])
    options = {"initial_simplex": simplex, "maxfev": EVALUATIONS}
    return changed(minimize(cost, simplex[0], method="Nelder-Mead", options=options).x)
