"""Which steps of a recording are held out."""

from bisect import bisect_left
from itertools import pairwise

import numpy as np

from worldclone.data.protocol import CONTEXT, HORIZON

DEFAULT_SHARE = 0.1
CHECKED_STEPS = 3072
"""The most that are held out by default, and that training checks a clone on."""
FEWEST_STEPS = 8
WINDOW_STEPS = CONTEXT + HORIZON - 1
WALK_STEPS = 256
"""The usual length of a held-out walk."""


def held_out_cuts(lengths: list[int], share: float | None) -> dict[int, int]:
    """Episode → the step from which it is held out: all of a short one, the end of a long one."""
    total, sizes = sum(lengths), np.array(lengths)
    room = _default_steps(total) if share is None else int(share * total)
    if room < FEWEST_STEPS:
        return {}
    # Few long episodes must each give more than a usual walk.
    needed = bisect_left(range(room), room, key=lambda most: sizes.clip(max=most).sum())
    cuts: dict[int, int] = {}
    for index in np.random.default_rng(0).permutation(len(lengths)).tolist():
        steps = min(lengths[index], max(WALK_STEPS, needed), room)
        # A remainder that is too short for a rollout is left to training.
        if steps and (steps >= min(lengths[index], WINDOW_STEPS) or not cuts):
            cuts[index] = lengths[index] - steps
            room -= steps
    return cuts


def checked_pieces(cuts: dict[int, int], lengths: list[int]) -> dict[int, list[tuple[int, int]]]:
    """Episode → the first and last frames of its held-out walks: a sample, if there are many."""
    pieces: list[tuple[int, int, int]] = []
    for index, cut in cuts.items():
        count = -(-(lengths[index] - cut) // WALK_STEPS)
        edges = np.linspace(cut, lengths[index], count + 1).round().astype(int).tolist()
        pieces += [(index, first, last) for first, last in pairwise(edges)]
    total = sum(last - first for _, first, last in pieces)
    kept = min(len(pieces), len(pieces) * CHECKED_STEPS // max(1, total))
    chosen: dict[int, list[tuple[int, int]]] = {}
    for index, first, last in (pieces[number * len(pieces) // kept] for number in range(kept)):
        chosen.setdefault(index, []).append((first, last))
    return chosen


def _default_steps(total: int) -> int:
    """A small recording gives one whole window, if that is at most a quarter of it."""
    least = WINDOW_STEPS if total >= 4 * WINDOW_STEPS else 0
    return max(least, min(CHECKED_STEPS, int(DEFAULT_SHARE * total)))
