"""The rule by which a claim holds: a ratio, its interval, and its side of a bound."""

from collections.abc import Iterable, Sequence
from math import exp, hypot, log, nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from worldclone.data.episode import Floats
from worldclone.scoring.metrics import CONFIDENCE_LEVEL, clustered_interval

HELD, FAILED, CLOSE, NOT_RUN = "held", "did not hold", "too close to call", "not run"
SMALLEST = 1e-9
"""Stands for a figure of zero or less, which has no logarithm."""
ASSUMED_LUCK = 1.25
"""The factor allowed to one training run until repeated seeds have measured it."""
MAX_HALF_WIDTH = 20.0  # in logarithms


class Sample(NamedTuple):
    values: Floats
    """(seeds, windows), or (seeds, 1) for a single number."""
    episodes: Sequence[int] | None = None
    """Of each window. Without them, the windows are independent."""
    trained: bool = True
    failed: bool = False

    @property
    def mean(self) -> float:
        return float(self.values.mean())


class Spread(NamedTuple):
    """The standard deviation of a figure's logarithm between training seeds."""

    deviation: float
    freedom: int


def constant(value: float) -> Sample:
    return Sample(np.array([[value]]), trained=False)


def seed_spread(groups: list[Floats]) -> Spread | None:
    """Pooled over groups that each hold one figure for each seed."""
    logarithms = [np.log(np.maximum(group, SMALLEST)) for group in groups]
    freedom = sum(len(group) - 1 for group in groups)
    if not freedom:
        return None
    return Spread(sqrt(sum(len(group) * group.var() for group in logarithms) / freedom), freedom)


def ratio(of: Sample, against: Sample, spread: Spread | None) -> tuple[float, float, float]:
    """The ratio of the means, and the ends of an interval for the luck of episodes and seeds.

    A figure below zero, or two of zero, give NaN, which no rule can call.
    """
    if min(of.mean, against.mean) < 0 or of.mean == against.mean == 0:
        return nan, nan, nan
    top, bottom = max(of.mean, SMALLEST), max(against.mean, SMALLEST)
    if of.failed or against.failed:
        return top / bottom, top / bottom, top / bottom
    # To first order, each window moves the ratio's logarithm by this much. Pairing the two sides
    # cancels what makes a window hard for both.
    up, down = of.values.mean(0) / top, against.values.mean(0) / bottom
    if len(up) == len(down):
        episodes = _half_width(up - down, of.episodes)
    else:
        episodes = hypot(_half_width(up, of.episodes), _half_width(down, against.episodes))
    one_run = log(ASSUMED_LUCK)
    if spread:
        one_run = spread.deviation * stdtrit(spread.freedom, (1 + CONFIDENCE_LEVEL) / 2)
    seeds = one_run * sqrt(sum(side.trained / len(side.values) for side in (of, against)))
    factor = exp(min(hypot(episodes, seeds), MAX_HALF_WIDTH))
    return top / bottom, top / bottom / factor, top / bottom * factor


def _half_width(shifts: Floats, episodes: Sequence[int] | None) -> float:
    interval = clustered_interval(shifts, np.array(episodes or range(len(shifts))))
    return interval[1] - shifts.mean() if interval else 0.0


def decide(low: float, high: float, above: float | None, below: float | None) -> str:
    """Held if the whole interval is where the claim puts it, and not if none of it is."""
    if (above is not None and high < above) or (below is not None and low > below):
        return FAILED
    inside = (above is None or low > above) and (below is None or high < below)
    return HELD if inside else CLOSE


def overall(verdicts: Iterable[str]) -> str:
    """A claim of several parts needs them all, so one that fails settles it."""
    given = set(verdicts) or {NOT_RUN}
    return next(verdict for verdict in (FAILED, NOT_RUN, CLOSE, HELD) if verdict in given)
