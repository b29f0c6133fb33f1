"""Steps before a plain wall, whose picture does not show whether they were blocked.

A segment is cut at each run of them, so that its two ends are mapped freely. The finished map then
shows how far the agent went in between, and the ends are joined again.
"""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from worldclone.survey.frontend.static_steps import blank_views
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import ROTATION_WEIGHT, SE2, Indices, Mask, wrap
from worldclone.survey.mapping.segment_poses import fit_starts
from worldclone.survey.reconstruction import Reconstruction

FEWEST_VIEWS = 8
"""With detail, for a piece to be mapped."""
JOINING_STEPS = 0.4
"""How well the actions must lead from one end to the other."""
MOST_COURSES = 256


def cut_blank_runs(recon: Reconstruction) -> None:
    blank, runs = _runs(recon)
    cuts, keep = np.zeros(len(blank), bool), np.ones(len(blank), bool)
    for steps in runs:
        cuts[steps[[0, -1]]], keep[steps[0] : steps[-1]] = True, False
    whole, pieces = recon.odometry, recon.odometry.cut(cuts)
    short = np.bincount(pieces.segment, pieces.fresh & ~blank) < FEWEST_VIEWS
    recon.cut(keep & ~(short[pieces.segment] & np.isin(whole.segment, whole.segment[cuts])), cuts)


def join_blank_runs(recon: Reconstruction) -> None:
    odometry, motions, usable = recon.odometry, recon.motion.steady(), recon.usable()
    actions, moved = odometry.actions.copy(), odometry.moved.copy()
    table = recon.poses.to_array()
    for steps in _runs(recon)[1]:
        before, span = steps[0] - 1, slice(steps[0], steps[-1] + 1)
        if not (usable[before] and usable[steps[-1]]):
            continue
        taken, start = np.append(-1, recon.cache.actions[span]), SE2.from_array(table[before])
        least = JOINING_STEPS
        for made in _courses(taken, np.append(False, odometry.moved[span]), steps - before):
            path = start.compose(Odometry(taken, made, odometry.action_count).dead_reckon(motions))
            x, y, turn = path.to_array()[-1] - table[steps[-1]]
            if (miss := np.hypot(x, y) + ROTATION_WEIGHT * abs(wrap(turn))) < least:
                least, actions[span], moved[span], usable[span] = miss, taken[1:], made[1:], True
                table[steps[0] : steps[-1]] = path.to_array()[1:-1]
    if (actions != odometry.actions).any():
        recon.odometry = joined = Odometry(actions, moved, odometry.action_count)
        recon.registered, local = usable[joined.starts], joined.dead_reckon(motions)
        starts = fit_starts(joined, local, SE2.from_array(table), ROTATION_WEIGHT)
        recon.poses = starts.take(joined.segment).compose(local)


def _runs(recon: Reconstruction) -> tuple[Mask, list[Indices]]:
    """The blank frames (N,), and for each stretch of them the steps that are in doubt."""
    cache, threshold = recon.cache, recon.front_end.static_threshold
    blank, linked = blank_views(cache.small, threshold), cache.actions >= 0
    unchanged = blank & linked & (cache.changes <= threshold)
    acts = np.abs(recon.motion.steady().to_array()).max(1) > 0.01
    steps = np.flatnonzero(unchanged & ~recon.odometry.moved & acts[cache.actions])
    stretch = np.cumsum(~blank | ~linked)[steps]
    return blank, np.split(steps, np.flatnonzero(np.diff(stretch)) + 1) if len(steps) else []


def _courses(actions: Indices, moved: Mask, doubtful: Indices) -> Iterator[Mask]:
    """Of each held action, the first few steps were made and the rest blocked."""
    changes = (np.diff(doubtful) > 1) | (np.diff(actions[doubtful]) != 0)
    held = np.split(doubtful, np.flatnonzero(changes) + 1)
    for counts in islice(product(*(range(len(steps) + 1) for steps in held)), MOST_COURSES):
        made = moved.copy()
        for steps, count in zip(held, counts, strict=True):
            made[steps[:count]] = True
        yield made
