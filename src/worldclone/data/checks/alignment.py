"""Whether action t is what leads from frame t to frame t+1.

The picture's motion at each step is regressed on the actions of that step and of those around it.
A lag's gain is the variance that it alone explains, so a policy that holds a key, or repeats a
pattern, earns no lag anything. Momentum spreads the gain over later steps, and a policy that reacts
to what it saw leaks some to earlier ones. Hence only a gain that sits at one wrong lag is a shift.
"""

import numpy as np
from numpy.typing import NDArray

from worldclone.data.checks.finding import Finding
from worldclone.data.checks.motion import image_motion
from worldclone.data.checks.sample import Clip
from worldclone.data.episode import Actions

Matrix = NDArray[np.float64]

REACH_STEPS = 4
LAGS = range(-REACH_STEPS, REACH_STEPS + 1)
"""Lag k: action t explains the motion from frame t+k on."""
MAX_COLUMNS = 16
MIN_STEPS = 100
MIN_GAIN = 0.02
"""In variances of one of the motion's three numbers."""
MIN_GAIN_OVER_CHANCE = 8.0
MIN_EXPLAINED = 0.15
"""Of the best of those three, by all lags together."""
MINOR_SHARE = 0.25
ABSENT_SHARE = 0.05
"""Both are shares of the largest gain."""


def check_alignment(clips: list[Clip]) -> Finding:
    # A step that changes nothing is left out: it often makes the walker turn next.
    moved = [(clip.frames[1:] != clip.frames[:-1]).any((1, 2, 3)) for clip in clips]
    if sum(map(np.sum, moved)) < MIN_STEPS:
        return Finding("cannot tell", f"Fewer than {MIN_STEPS} steps change the picture.")
    kept = np.concatenate(moved)
    motion = np.concatenate([image_motion(clip.frames) for clip in clips])[kept].astype(float)
    columns = _columns(np.concatenate([clip.actions for clip in clips]))
    by_clip = np.split(columns, np.cumsum([len(clip.actions) for clip in clips])[:-1])
    lagged = np.concatenate([_lagged(part) for part in by_clip])[kept]

    gains = _gains(lagged, motion)
    if not gains:
        return Finding("cannot tell", "No single action shows clearly in the picture's motion.")
    lag = _peak(gains)
    earlier = max(gain for k, gain in gains.items() if k < 0)
    if gains[0] > MINOR_SHARE * gains[lag] > earlier:
        return Finding("yes", "Each action first shows in the frame that follows it.")
    # One odd stretch must not stop a training run, so each half has to show the same.
    halves = zip(np.array_split(lagged, 2), np.array_split(motion, 2), strict=True)
    if lag and _is_sharp(gains, lag) and all(_peak(_gains(*half)) == lag for half in halves):
        steps = f"{abs(lag)} step{'s' * (abs(lag) > 1)} too {'late' if lag > 0 else 'early'}"
        return Finding("no", f"Each action's effect shows in the frames {steps}.", lag)
    return Finding("cannot tell", f"An action shows over several steps, most at {lag:+d}.")


def _peak(gains: dict[int, float]) -> int:
    return max(gains, key=gains.__getitem__, default=0)


def _is_sharp(gains: dict[int, float], lag: int) -> bool:
    # An effect that starts weakly and on time is momentum.
    on_time = lag > 0 and gains[0] > ABSENT_SHARE * gains[lag]
    others = max(gain for k, gain in gains.items() if k != lag)
    return not on_time and others < MINOR_SHARE * gains[lag]


def _columns(actions: Actions) -> Matrix:
    """(T, ≤ 16) with unit variance: the commonest actions one-hot, or the vectors' main axes."""
    if actions.ndim == 1:
        numbers, counts = np.unique(actions, return_counts=True)
        actions = actions[:, None] == numbers[np.argsort(-counts)[:MAX_COLUMNS]]
    axes, sizes, _ = np.linalg.svd(_standard(actions.astype(float)), full_matrices=False)
    return axes[:, sizes > 1e-6 * sizes[0]][:, :MAX_COLUMNS] * np.sqrt(len(axes))


def _lagged(columns: Matrix) -> Matrix:
    """(T, K) → (T, lags, K), with zeros past the clip's ends."""
    padded = np.pad(columns, ((REACH_STEPS, REACH_STEPS), (0, 0)))
    return np.stack([padded[REACH_STEPS - lag :][: len(columns)] for lag in LAGS], 1)


def _gains(lagged: Matrix, motion: Matrix) -> dict[int, float]:
    """Each lag's gain beyond chance. Empty where even the largest is too small to judge by."""
    steps, lags, width = lagged.shape
    if not width or steps < 2 * lags * width:
        return {}
    inputs = (lagged - lagged.mean(0)).reshape(steps, -1)
    targets = _standard(_standard(motion).clip(-3, 3))  # so that a cut in the film cannot decide
    gram = inputs.T @ inputs / steps + 1e-4 * np.eye(lags * width)
    cross = inputs.T @ targets / steps

    def explained(without: int | None) -> Matrix:
        used = np.repeat(np.array(LAGS) != without, width)
        return (cross[used] * np.linalg.solve(gram[used][:, used], cross[used])).sum(0)

    whole = explained(None)
    chance = (targets.var(0) - whole).sum() * width / (steps - lags * width)
    gains = {lag: float((whole - explained(lag)).sum() - chance) for lag in LAGS}
    clear = max(gains.values()) > max(MIN_GAIN, MIN_GAIN_OVER_CHANCE * chance)
    return gains if clear and whole.max() > MIN_EXPLAINED else {}


def _standard(values: Matrix) -> Matrix:
    return (values - values.mean(0)) / (values.std(0) + 1e-9)
