"""Time in a log: its pauses, another rate, and the commands and poses at each step."""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Actions, Floats
from worldclone.data.importers.take import Cut

Times = NDArray[np.float64]
"""Seconds."""

PAUSE_INTERVALS = 3.0
"""A pause lasts longer than so many of the longest usual interval between two frames."""


def usual_interval(times: Times) -> float | None:
    gaps = np.diff(times)
    return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else None


def pauses(times: Times, place: Callable[[int], str]) -> list[Cut]:
    """Where the clock stood for long or went back. `place` names a frame for the user."""
    gaps = np.diff(times, prepend=times[:1])
    if not (gaps > 0).any():
        return []
    low, high = np.percentile(gaps[gaps > 0], (25, 75), method="lower")
    # Tukey's fence, so that a log of key presses, whose intervals vary widely, stays whole.
    longest = PAUSE_INTERVALS * (high + 1.5 * (high - low))
    return [
        Cut(
            at,
            "a pause" if gaps[at] > 0 else "the clock going back",
            f"{gaps[at]:.3g} s before {place(at)}",
        )
        for at in np.flatnonzero((gaps > longest) | (gaps < 0)).tolist()
    ]


def without_faulty(
    faults: Sequence[str], cuts: Sequence[Cut], place: Callable[[int], str]
) -> tuple[NDArray[np.intp], list[Cut]]:
    """The frames that have no fault, and the cuts among them: one more for each run of faults."""
    found, start = [c for c in cuts if not (faults[c.frame] or faults[c.frame - 1])], 0
    for fault, run in groupby(faults):
        stop = start + len(list(run))
        if fault:
            span = f" to {place(stop - 1)}" * (stop > start + 1)
            found.append(Cut(start, fault, place(start) + span))
        start = stop
    kept = np.flatnonzero([not fault for fault in faults])
    return kept, [c._replace(frame=int(np.searchsorted(kept, c.frame))) for c in sorted(found)]


def nearest_frames(times: Times, rate: float) -> NDArray[np.intp]:
    """The frame nearest to each tick of a clock that starts with the first, each at most once."""
    ticks = times[0] + np.arange(int((times[-1] - times[0]) * rate + 0.1) + 1) / rate
    return np.unique(np.searchsorted((times[1:] + times[:-1]) / 2, ticks))


def in_force(starts: Times, commands: Actions, edges: Times) -> Actions:
    """The action of each step between two `edges`. A command holds until the next one starts.

    Vectors are averaged over the step's time. Of action numbers, the one that held longest counts.
    """
    moments = np.union1d(edges, starts[(starts > edges[0]) & (starts < edges[-1])])
    held = commands[np.searchsorted(starts, moments[:-1], "right") - 1]
    step, spans = np.searchsorted(edges, moments[:-1], "right") - 1, np.diff(moments)
    lengths = np.diff(edges)
    # This stays for a step that takes no time.
    actions = commands[np.searchsorted(starts, edges[:-1], "right") - 1]
    if commands.ndim == 2:
        sums = np.zeros(actions.shape)
        np.add.at(sums, step, held * (spans / lengths[step])[:, None])
        actions[lengths > 0] = sums[lengths > 0]
    elif len(step):
        pairs, pair = np.unique(np.column_stack([step, held]), axis=0, return_inverse=True)
        ranked = pairs[np.lexsort((-np.bincount(pair.ravel(), spans).round(9), pairs[:, 0]))]
        steps, best = np.unique(ranked[:, 0], return_index=True)
        actions[steps] = ranked[best, 1]
    return actions


def heading(w: Times, x: Times, y: Times, z: Times) -> Times:
    """The angle about z to which these quaternions turn the x axis."""
    return np.arctan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)


def poses_at(times: Times, measured: Times, poses: Floats) -> Floats:
    """(N, 3), interpolated between the poses at the times `measured`."""
    x, y, angle = (np.interp(times, measured, v) for v in (*poses.T[:2], np.unwrap(poses[:, 2])))
    return np.column_stack([x, y, np.arctan2(np.sin(angle), np.cos(angle))])
