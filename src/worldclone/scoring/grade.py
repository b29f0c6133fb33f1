"""The grade of a new clone, from rollouts on the walks that training held out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from worldclone import progress
from worldclone.clone import Clone
from worldclone.data.episode import Episode, Floats
from worldclone.data.gathering import gather
from worldclone.data.protocol import CONTEXT, FAITHFUL_SHARE, HORIZON, frame_errors
from worldclone.scoring.heldout import HeldOut, Window
from worldclone.scoring.limits import Evidence, limit
from worldclone.scoring.rollouts import faithful_horizon, roll_out, starts, trivial_scores

GRADES = FAITHFUL, ROUGH, UNUSABLE = "faithful", "rough", "unusable"
"""From the best to the worst."""
CLEAR_GAIN = 0.85
"""A usable clone has less than this share of the mean frame's error, and of the shuffled one's."""
FEWEST_WINDOWS, MOST_WINDOWS = 8, 200
QUICK_WINDOWS, LONG_ROLLOUTS = 24, 32
RECONSTRUCTED_EVERY = 8
"""Of the windows. A pose encoder is slow where it is lost."""
TOO_LITTLE = "Too few steps were held out to check it: record more, or raise --holdout."


class Protocol(NamedTuple):
    context: int
    horizon: int


class Grader:
    """Asks every clone of one run the same questions. The walks have the data's own actions."""

    def __init__(self, walks: Sequence[Episode]) -> None:
        self._held = HeldOut(gather(walks), [(walks[0].frames.shape[1], walks[0].frames.shape[2])])
        self.protocol = fit_protocol(self._held.lengths.tolist())
        steps = int((self._held.lengths - 1).sum())
        count = np.clip(steps // self.protocol.horizon, FEWEST_WINDOWS, MOST_WINDOWS)
        self._windows = self._held.windows(int(count), *self.protocol, seed=0)

    def quick(self, clone: Clone) -> dict[str, float]:
        """For the log of a stage that is under way."""
        held, context = self._held, self.protocol.context
        windows = self._windows[:: -(-len(self._windows) // QUICK_WINDOWS)]
        rollouts = roll_out(clone, held, windows, context, starts(clone, held, windows, context, 0))
        return self._figures(np.array([rollout.errors for rollout in rollouts]), windows)

    def grade(self, clone: Clone) -> dict[str, Any]:
        """The notes `grade`, `limit` and `held_out`."""
        held, (context, horizon) = self._held, self.protocol
        errors, shuffled = self._errors(clone)
        reconstruction = self._reconstruction(clone)
        reach = faithful_horizon(
            "faithful horizon", clone, held, held.longest(LONG_ROLLOUTS, context), context, 0
        )
        figures = self._figures(errors, self._windows)
        error, trivial = figures["rollout_mse"], figures["mean_frame_mse"]
        steered = shuffled is None or error < CLEAR_GAIN * shuffled
        lasts = reach["median"] >= horizon or reach["censored"]
        if not (steered and error < CLEAR_GAIN * trivial):
            grade = UNUSABLE
        else:
            grade = FAITHFUL if lasts and error <= FAITHFUL_SHARE * trivial else ROUGH
        evidence = Evidence(errors, reconstruction, trivial, steered, grade == FAITHFUL)
        return {
            "grade": grade,
            "limit": limit(clone.info, evidence),
            "held_out": figures
            | {
                "reconstruction_mse": float(reconstruction.mean()),
                "shuffled_mse": shuffled,
                "faithful_horizon": {key: reach[key] for key in ("median", "censored")},
                **self.protocol._asdict(),
            },
        }

    def _figures(self, errors: Floats, windows: list[Window]) -> dict[str, float]:
        trivial = trivial_scores(self._held, windows, self.protocol.context, frame_errors)
        return {
            "rollout_mse": float(errors.mean()),
            "mean_frame_mse": float(trivial["mean_frame"].mean()),
            "windows": len(windows),
        }

    def _errors(self, clone: Clone) -> tuple[Floats, float | None]:
        """(windows, steps), and the mean error from the same starts with the actions shuffled.

        That is None where all actions are the same.
        """
        held, windows, context = self._held, self._windows, self.protocol.context
        true = np.stack([held.future_actions(window, context) for window in windows])
        mixed = np.random.default_rng(0).permutation(true.reshape(-1, *true.shape[2:]))
        plans = [true] if (mixed == mixed[0]).all() else [true, mixed.reshape(true.shape)]
        with progress.task("held-out rollouts", len(plans) * len(mixed)) as advance:
            states = list(starts(clone, held, windows, context, 0))
            runs = [
                roll_out(clone, held, windows, context, states, advance, plans=p) for p in plans
            ]
        errors, *shuffled = (np.array([rollout.errors for rollout in run]) for run in runs)
        return errors, float(shuffled[0].mean()) if shuffled else None

    def _reconstruction(self, clone: Clone) -> Floats:
        """The errors of the frames that rollouts predict, where the encoder sees each of them."""
        (context, horizon), errors = self.protocol, []
        for window in progress.track(self._windows[::RECONSTRUCTED_EVERY], "encoding"):
            frames, actions = self._held.clips([window], context + horizon, clone.info.size)
            drawn = clone.decode(clone.encode(frames, actions)[0, context:])
            errors.append(frame_errors(drawn, frames[0, context:]))
        return np.array(errors)


def fit_protocol(lengths: list[int]) -> Protocol:
    """The protocol, shortened in proportion if most frames lie in walks too short for it."""
    usual = np.quantile(lengths, 0.5, weights=lengths, method="inverted_cdf")
    frames = min(int(usual), CONTEXT + HORIZON)
    context = max(1, round(frames * CONTEXT / (CONTEXT + HORIZON)))
    return Protocol(context, frames - context)


def rank(notes: dict[str, Any]) -> tuple[int, float]:
    """Of graded clones, the better has the lower rank."""
    return GRADES.index(notes["grade"]), notes.get("held_out", {}).get("rollout_mse", np.inf)
