"""What each action does, from matched frames.

Two matches between the same two segments close a loop: along either segment, the agent went from
one place to the other. So both paths must come to the same turn and the same displacement, which is
a linear equation in the actions' turns and, given those, in their displacements.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.signal import find_peaks

from worldclone.data.episode import Floats
from worldclone.survey.config import MatchConfig
from worldclone.survey.frontend.loops import FEWEST_LOOPS, find_loops
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Complex, Indices, Mask, wrap
from worldclone.survey.optim.robust import robust_weights

TURN_CANDIDATES = 8
RIGID_DRIFT = 0.05
"""The share of its length by which a right loop may stay open."""
FEWEST_USES = 10
"""A rarer action must not sway the fit of the others."""


class Calibration(NamedTuple):
    motions: SE2
    """(A,) the main action's displacement is 1 along +x."""
    closed: float
    """The share of the loops that these motions close."""
    noise: float
    """The usual distance between two frames that match, in steps."""


def calibrate(
    odometry: Odometry, matches: Indices, rough_turns: Floats, config: MatchConfig
) -> Calibration | None:
    """None if the matches close too few loops to tell, or if no action turns."""
    loops = find_loops(odometry, matches)
    if len(loops) < FEWEST_LOOPS or not rough_turns.any():
        return None
    counts = odometry.counts[loops.T]
    surplus = (counts[2] - counts[0]) - (counts[3] - counts[1])
    ratios = _turn_ratios(surplus, rough_turns)
    # Multiples of the right turn close the headings too. Only the positions tell them apart.
    sizes = turn_sizes(surplus @ ratios, abs(float(rough_turns @ ratios / (ratios @ ratios))))
    candidates = [refine_turns(surplus, ratios * size, config) for size in sizes]
    # An action that no wall ever blocks most likely stays on the spot. Assuming so steadies the
    # fit where many matches are wrong, so it is given up only for a clearly better one.
    blocked = odometry.blocked_rates()
    trials = [
        (blocked > 0.02 * blocked[odometry.uses >= FEWEST_USES].max(initial=0), 1.0),
        (blocked >= 0, 0.85),
    ]
    fits = [
        (_displacements(odometry, loops, turns, travels, config), favour)
        for travels, favour in trials
        for turns in candidates
    ]
    return max(fits, key=lambda fit: fit[0].closed * fit[1])[0] if fits else None


def main_action(odometry: Odometry, motions: SE2) -> int:
    """The one that covers most ground without turning, which is "forward" in most worlds."""
    return int(
        np.argmax(odometry.uses * np.abs(motions.position) / (np.abs(motions.heading) + 0.01))
    )


def _turn_ratios(surplus: Floats, rough: Floats) -> Floats:
    """(A,) the turns up to a factor, the largest ±1, from loops that do not go full circle."""
    ratios = rough / np.abs(rough).max()
    lengths = np.abs(surplus).sum(1)
    for longest in (6, 6, 6, 12, 12, 24, 48, 96):
        weights = (lengths <= longest) * robust_weights(surplus @ ratios, 0.7)
        moments = surplus.T * weights @ surplus + 1e-2 * np.eye(len(rough))
        # Towards the direction that the loops leave least open, for how much they use it.
        ratios = np.linalg.solve(moments, moments.diagonal() * ratios)
        ratios /= np.abs(ratios).max()
    return ratios


def turn_sizes(net_turns: Floats, rough: float) -> Floats:
    """The sizes of the largest turn for which the net turns come to whole circles."""
    values, counts = np.unique(
        np.round(net_turns[np.abs(net_turns) * rough > 2], 1), return_counts=True
    )
    sizes = np.geomspace(rough / 3, min(rough * 3, np.pi), 3000)
    closing = np.cos(np.outer(sizes, values)) @ counts
    peaks, _ = find_peaks(closing, distance=20)
    return sizes[peaks[np.argsort(-closing[peaks])[:TURN_CANDIDATES]]]


def refine_turns(surplus: Floats, turns: Floats, config: MatchConfig) -> Floats:
    for _ in range(8):
        gaps = wrap(surplus @ turns)
        weighted = surplus.T * robust_weights(gaps, config.heading_sigma_radians)
        turns = turns - np.linalg.solve(weighted @ surplus + np.eye(len(turns)), weighted @ gaps)
    return turns


def _displacements(
    odometry: Odometry, loops: Indices, turns: Floats, travels: Mask, config: MatchConfig
) -> Calibration:
    """The displacements of the actions that may travel, given the turns."""
    sums = odometry.heading_sums(turns)[loops.T]
    headings = odometry.counts[loops.T] @ turns
    gaps = wrap((headings[2] - headings[0]) - (headings[3] - headings[1]))
    paths = [
        (sums[2] - sums[0]) * np.exp(-1j * (headings[0] + gaps / 2))[:, None],
        (sums[3] - sums[1]) * np.exp(-1j * headings[1])[:, None],
    ]
    aligned = np.abs(gaps) < 2 * config.heading_sigma_radians
    opening, travel = (paths[0] - paths[1])[aligned], (paths[0] + paths[1])[aligned] / 2

    # Any point of the agent could serve as its position. Take the one that a turn pivots on.
    blocked = odometry.blocked_rates()
    pivot = np.argmax(np.abs(turns) * odometry.uses / (blocked + 0.01))
    free = (np.arange(len(turns)) != pivot) & travels & ((opening != 0).sum(0) >= FEWEST_USES)
    steps = np.zeros(len(turns), complex)
    if not free.any():
        return Calibration(SE2(steps, turns), 0.0, 1.0)
    steps = fit_translations(opening, travel, np.eye(len(turns))[:, free], RIGID_DRIFT)
    misses, lengths = np.abs(opening @ steps), np.abs(travel @ steps)

    if blocked[pivot] > 0.01:
        # No action turns on the spot, so take the point that moves least.
        lever = np.exp(1j * turns) - 1
        steps -= lever * np.vdot(lever, steps) / np.vdot(lever, lever)
    steps /= steps[main_action(odometry, SE2(steps, turns))]
    closed = misses < config.loop_gap_share * lengths
    # What walls block must travel. A fit that says otherwise has closed the loops by a trick.
    if (
        not closed.any()
        or (np.abs(steps)[(blocked > 0.01) & (odometry.uses >= FEWEST_USES)] < 0.1).any()
    ):
        return Calibration(SE2(steps, turns), 0.0, 1.0)
    noise = max(config.least_sigma_steps, float(np.median(misses[closed])))
    return Calibration(SE2(steps, turns), closed.sum() / len(loops), noise)


def fit_translations(
    opening: Complex, travel: Complex, basis: Complex | Floats, drift: float
) -> Complex:
    """(A,) in the span of `basis` (A, K), the longest 1: those that open the loops least, robustly.

    Times the translations, `opening` (n, A) is each loop's gap and `travel` (n, A) its length.
    """
    weights = 1 / (1 + np.abs(travel).sum(1)) ** 2
    for _ in range(10):
        steps = basis @ least_opening(opening @ basis, travel @ basis, weights)
        steps /= steps[np.abs(steps).argmax()]
        scale = 0.5 + drift * np.abs(travel @ steps)
        weights = robust_weights(np.abs(opening @ steps), scale) / scale**2
    return steps


def least_opening(opening: Complex, travel: Complex, weights: Floats) -> Complex:
    """The displacements that open the loops least for the distance that they travel."""
    ridge = 1e-9 * np.eye(opening.shape[1])
    moments = [rows.conj().T * weights @ rows + ridge for rows in (opening, travel)]
    return scipy.linalg.eigh(*moments)[1][:, 0]
