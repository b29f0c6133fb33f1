"""All checks of a recording, and what they mean for training (docs/importing.md)."""

from shlex import quote

import numpy as np

from worldclone.data.checks.alignment import check_alignment
from worldclone.data.checks.finding import Finding
from worldclone.data.checks.maps import check_single_map
from worldclone.data.checks.sample import draw_sample
from worldclone.data.checks.views import Views, check_determinism
from worldclone.data.errors import InputError
from worldclone.data.recording import Recording

ALIGNED, DETERMINISTIC, SINGLE_MAP, ENOUGH = QUESTIONS = (
    "actions_aligned",
    "deterministic",
    "single_map",
    "enough_data",
)
FEW_STEPS, MANY_STEPS = 5_000, 20_000
MIN_TIMES_TAKEN = 50
MIN_REVISITED = 0.6


def check_recording(recording: Recording) -> dict[str, Finding]:
    """An answer to each of `QUESTIONS`. Reads a bounded sample, and never the poses."""
    clips = draw_sample(recording)
    if not clips:
        return dict.fromkeys(QUESTIONS, Finding("cannot tell", "The sample holds no step."))
    views = Views(clips)
    found = {
        ALIGNED: check_alignment(clips),
        DETERMINISTIC: check_determinism(views),
        SINGLE_MAP: check_single_map(views),
        ENOUGH: _check_amount(recording, views),
    }
    if shift := found[ALIGNED].shift:
        # `record` wrote each action as it took it, and a clock leaves no room for a slip.
        if "policy" in recording.source or (shift > 0 and recording.source.get("timed")):
            found[ALIGNED] = Finding("cannot tell", f"{found[ALIGNED].reason} The world may lag.")
        else:
            found[DETERMINISTIC] = Finding("cannot tell", "The actions must be aligned first.")
    if (maps := recording.source.get("maps", 1)) > 1:
        found[SINGLE_MAP] = Finding("no", f"The imported files held {maps:,} different layouts.")
    return found


def repair_command(recording: Recording, shift: int) -> str:
    path = recording.path
    if path.name in ("", ".."):
        path = path.resolve()
    names = (str(p) if str(p)[0] != "-" else f"./{p}" for p in (path, f"{path}-aligned"))
    return f"worldclone import {' '.join(map(quote, names))} --shift {shift}"


def check_for_training(recording: Recording) -> list[str]:
    """Refuse clearly shifted actions. Returns a warning for each other check that fails."""
    found = check_recording(recording)
    if shift := found[ALIGNED].shift:
        raise InputError(
            recording.path,
            f"the actions are shifted. {found[ALIGNED].reason}",
            f"Repair them with `{repair_command(recording, shift)}`. "
            "If the world really behaves so, train with --no-check.",
        )
    return [
        f"{recording.path}: {question.replace('_', ' ')}? No. {finding.reason}"
        for question, finding in found.items()
        if finding.verdict == "no"
    ]


def _check_amount(recording: Recording, views: Views) -> Finding:
    steps, sampled, revisited = (
        sum(map(len, recording.actions)),
        len(views.before),
        views.revisited(),
    )
    if steps < FEW_STEPS:
        return Finding("no", f"There are {steps:,} steps. Record {MANY_STEPS:,} or more.")
    if not views.step:
        return Finding("no", f"None of {sampled:,} sampled steps changes the picture.")
    if not recording.action_shape:
        numbers, counts = np.unique(np.concatenate(recording.actions), return_counts=True)
        if counts.min() < MIN_TIMES_TAKEN:
            rare = f"Action {numbers[counts.argmin()]} is taken only {counts.min()} times."
            return Finding("no", f"{rare} Record at least {MIN_TIMES_TAKEN}.")
    seen = (
        f"There are {steps:,} steps. Within a sample of {sampled:,}, "
        f"{revisited:.0%} of the views come again on another visit."
    )
    return Finding(
        "yes" if steps >= MANY_STEPS and revisited >= MIN_REVISITED else "cannot tell", seen
    )
