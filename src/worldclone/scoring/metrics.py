"""The formulas: the summary of errors, and the faithful horizon."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from worldclone.data.episode import Floats
from worldclone.data.protocol import RUNNING_FRAMES

CONFIDENCE_LEVEL = 0.95


def summarise(errors: Floats, episodes: NDArray[np.integer]) -> dict[str, Any]:
    """Errors (windows, steps) and each window's episode → the figures of the protocol."""
    per_window = errors.mean(1)
    return {
        "mean": float(per_window.mean()),
        "median": float(np.median(per_window)),
        "interval": clustered_interval(per_window, episodes),
        "per_step": errors.mean(0).tolist(),
        "per_step_median": np.median(errors, 0).tolist(),
        "per_window": per_window.tolist(),
    }


def clustered_interval(values: Floats, episodes: NDArray[np.integer]) -> list[float] | None:
    """A t interval for the mean that counts episodes, not their overlapping windows, as draws."""
    _, cluster = np.unique(episodes, return_inverse=True)
    count = cluster.max() + 1
    if count < 2:
        return None
    mean = values.mean()
    shares = np.bincount(cluster, values - mean) / len(values)
    standard_error = np.sqrt(count / (count - 1) * np.square(shares).sum())
    half = stdtrit(count - 1, (1 + CONFIDENCE_LEVEL) / 2) * standard_error
    return [max(0.0, float(mean - half)), float(mean + half)]


def faithful_steps(errors: Floats, threshold: float) -> int:
    """(N,) → the steps before the running error first passes `threshold`; N if it never does."""
    sums = np.convolve(errors, np.ones(RUNNING_FRAMES))[: len(errors)]
    lost = sums / np.minimum(np.arange(len(errors)) + 1, RUNNING_FRAMES) > threshold
    return int(lost.argmax()) if lost.any() else len(errors)


def faithful_horizon(steps: list[int], lengths: list[int]) -> dict[str, Any]:
    """The median of `steps`. It is censored if longer episodes could have raised it."""
    unbeaten = np.equal(steps, lengths)
    median = float(np.median(steps))
    return {
        "median": median,
        "censored": bool(np.median(np.where(unbeaten, np.inf, steps)) > median),
        "steps": steps,
        "lengths": lengths,
    }
