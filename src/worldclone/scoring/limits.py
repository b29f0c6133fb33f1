"""One sentence on what limits a clone, and what to change: the largest part of its error."""

from typing import NamedTuple

import numpy as np

from worldclone.clone import CloneInfo
from worldclone.data.episode import Floats
from worldclone.data.protocol import FAITHFUL_SHARE

POSE_METHODS = ("survey", "oracle")
"""Their latents are x, y, cos, sin."""
LARGER_PRESET = {"tiny": "fast", "demo": "fast", "fast": "full"}
WRONG_START = 4
"""Times the median error of a first step. A start beyond it, and unfaithful, is a wrong place."""
ENOUGH_STEPS = 20_000


class Evidence(NamedTuple):
    errors: Floats
    """(windows, steps) of the rollouts."""
    reconstruction: Floats
    """Of encoding and decoding alone, for frames of some of those windows."""
    mean_frame: float
    steered: bool
    """Whether the actions matter."""
    faithful: bool


def limit(info: CloneInfo, evidence: Evidence) -> str:
    opening = "What error is left comes mostly from" if evidence.faithful else "It is limited by"
    return "{} {}: {}.".format(opening, *_cause_and_fix(info, evidence))


def _cause_and_fix(info: CloneInfo, evidence: Evidence) -> tuple[str, str]:
    errors, reconstruction, mean_frame, steered, faithful = evidence
    if not mean_frame:
        return "frames that never change", "record a camera that moves"
    if not faithful and not info.notes.get("survey", {}).get("holds", True):
        return (
            "a map that does not fit the held-out walks",
            "record long walks that revisit places in an unchanging world, or try --method grwm",
        )
    posed, first, more = info.method in POSE_METHODS, errors[:, 0], _more_training(info)
    bound = max(FAITHFUL_SHARE * mean_frame, WRONG_START * float(np.median(first)))
    misplaced = (first > bound) & posed
    # A pose encoder that is lost now and then says nothing of the decoder.
    pictures = np.median(reconstruction.mean(1)) if posed else reconstruction.mean()
    starts = ((errors.mean(1) - pictures) * misplaced).mean()
    drift = errors.mean() - pictures - starts
    if pictures >= max(starts, drift) or pictures > mean_frame / 2:
        share = pictures / mean_frame
        return (
            f"encoding and decoding, which alone leave {share:.0%} of the mean frame's error",
            more,
        )
    if not steered:
        return (
            "dynamics that hardly follow the actions",
            f"see that `worldclone inspect` finds them aligned with the frames, then {more}",
        )
    if starts > drift:
        return (
            f"wrong starts, in {misplaced.mean():.0%} of the rollouts",
            "give it more context frames, which tell look-alike places apart",
        )
    if info.notes.get("survey", {}).get("track"):
        return "drift from the true path", "record more laps, at a steady speed"
    if posed:
        return "drift from the true path", "record more walks, and let them run into walls"
    other = "" if "reason" in info.notes else ", or try --method auto"
    return "dynamics that lose the place as a rollout goes on", more + other


def _more_training(info: CloneInfo) -> str:
    changes = []
    if info.notes.get("training_steps", ENOUGH_STEPS) < ENOUGH_STEPS:
        changes.append(f"record {ENOUGH_STEPS:,} steps or more")
    if larger := LARGER_PRESET.get(info.preset):
        changes.append(f"train with --preset {larger}")
    return " and ".join(changes) or "record more walks, or raise the steps with --config"
