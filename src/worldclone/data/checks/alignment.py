"""Whether action t is what leads from frame t to frame t+1.

The picture's motion at each step is regressed on the actions of that step and of those around it.
The gain of some lags is the variance that only they explain, so a policy that holds a key, or
repeats a pattern, earns no lag anything. A world may answer late, and over several steps. But none
answers before it is asked, and an answer exactly one step late is far likelier a slip in the data.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from worldclone.data.checks.finding import Finding
from worldclone.data.checks.motion import image_motion
from worldclone.data.checks.sample import Clip
from worldclone.data.episode import Actions

Matrix = NDArray[np.float64]

REACH_STEPS = 8
LAGS = range(-REACH_STEPS, REACH_STEPS + 1)
"""Lag k: action t explains the motion from frame t+k on."""
EARLY, DUE = range(-REACH_STEPS, 0), range(REACH_STEPS + 1)
MAX_COLUMNS = 16
MIN_STEPS = 100
MIN_GAIN = 0.02
"""In variances of one of the motion's three numbers."""
MIN_GAIN_OVER_CHANCE = 8.0
NOISE_OVER_CHANCE = 3.0
MIN_EXPLAINED = 0.15
"""Of the best of those three, by all lags together."""
MINOR_SHARE = 0.25
"""Of the largest gain. A policy that reacts to what it saw leaks less than this to earlier lags."""
ABSENT_SHARE = 0.03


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

    whole = Regression(lagged, motion)
    # One odd stretch must not stop a training run, so each half has to show the same.
    halves = zip(np.array_split(lagged, 2), np.array_split(motion, 2), strict=True)
    if (shift := _shift(whole)) and all(
        Regression(*half).peak() == whole.peak() for half in halves
    ):
        reason = f"Each action's effect shows in the frames {_steps(shift)}"
        return Finding("no", f"{reason} too {'late' if shift > 0 else 'early'}.", shift)
    due, early = whole.gain(DUE), whole.gain(EARLY)
    if not whole.is_clear(due) or early > MINOR_SHARE * due:
        return Finding("cannot tell", "No action shows clearly in the motion that follows it.")
    lag = whole.peak(DUE)
    if not whole.is_clear(whole.gain([lag])):  # smooth commands stand in for their neighbours
        lag = max(DUE, key=lambda lag: whole.explained([lag]).sum())
    if not lag or (whole.is_clear(whole.gain([0])) and not whole.is_minor(0, MINOR_SHARE, lag)):
        return Finding("yes", "Each action first shows in the frame that follows it.")
    if _is_exact(whole, lag):
        return Finding(
            "cannot tell",
            f"Each action shows exactly {_steps(lag)} late, which is learned as the world's lag. "
            f"If the world has none, import the data with --shift {lag}.",
        )
    return Finding(
        "yes",
        f"Each action shows over several steps, most of all {_steps(lag)} late. "
        "That is the world's lag, and is learned.",
    )


class Regression:
    """Of the motion (T, 3) on the actions (T, lags, K)."""

    def __init__(self, lagged: Matrix, motion: Matrix) -> None:
        steps, lags, self._width = lagged.shape
        inputs = (lagged - lagged.mean(0)).reshape(steps, -1)
        targets = _standard(
            _standard(motion).clip(-3, 3)
        )  # so that a cut in the film cannot decide
        self._gram = inputs.T @ inputs / steps + 1e-4 * np.eye(lags * self._width)
        self._cross = inputs.T @ targets / steps
        self._whole = self.explained(LAGS)
        spare = steps - lags * self._width
        self._chance = (targets.var(0) - self._whole).sum() * self._width / max(spare, 1)
        self._usable = 2 * spare >= steps and self._whole.max() > MIN_EXPLAINED

    def explained(self, lags: Sequence[int]) -> Matrix:
        """(3,): by these lags alone."""
        used = np.repeat(np.isin(LAGS, lags), self._width)
        cross = self._cross[used]
        return (cross * np.linalg.solve(self._gram[used][:, used], cross)).sum(0)

    def gain(self, lags: Sequence[int]) -> float:
        """What these lags add to all others, beyond chance."""
        others = self.explained([lag for lag in LAGS if lag not in lags])
        return float((self._whole - others).sum() - len(lags) * self._chance)

    def peak(self, lags: Sequence[int] = LAGS) -> int:
        return max(lags, key=lambda lag: self.gain([lag]))

    def is_minor(self, lag: int, share: float, peak: int) -> bool:
        """Whether a lag's gain is below a share of the peak's, or may be noise."""
        noise = NOISE_OVER_CHANCE * self._chance
        return self.gain([lag]) < max(share * self.gain([peak]), noise)

    def is_clear(self, gain: float) -> bool:
        return bool(self._usable and gain > max(MIN_GAIN, MIN_GAIN_OVER_CHANCE * self._chance))


def _shift(fit: Regression) -> int:
    """What `import --shift` must be, or 0 if the data may be right."""
    peak = fit.peak()
    if peak >= 0:
        return int(peak == 1 and _is_exact(fit, 1))
    # The last lag also stands for all that follow it, such as a throttle's long effect.
    if not fit.is_clear(fit.gain([peak])) or not fit.is_minor(
        fit.peak(DUE[:-1]), MINOR_SHARE, peak
    ):
        return 0
    start = peak
    while start - 1 in LAGS and not fit.is_minor(start - 1, MINOR_SHARE, peak):
        start -= 1
    return start


def _is_exact(fit: Regression, lag: int) -> bool:
    """Whether all of the effect lies in this one step."""
    shares = {k: MINOR_SHARE if k < 0 else ABSENT_SHARE for k in LAGS if k != lag}
    return fit.is_clear(fit.gain([lag])) and all(fit.is_minor(k, shares[k], lag) for k in shares)


def _steps(lag: int) -> str:
    return f"{abs(lag)} step{'s' * (abs(lag) > 1)}"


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


def _standard(values: Matrix) -> Matrix:
    return (values - values.mean(0)) / (values.std(0) + 1e-9)
