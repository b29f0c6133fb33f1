"""The protocol, from clones and held-out data to results."""

from typing import Any

from worldclone.data.errors import InputError
from worldclone.data.files import PathLike
from worldclone.data.recording import Recording, as_recording
from worldclone.evaluation.heldout import HeldOut
from worldclone.evaluation.lineup import Clones, line_up
from worldclone.evaluation.measure import Exam, Measured, measure
from worldclone.evaluation.probe import MIN_EPISODES, WARM_UP_FRAMES, draw_sample
from worldclone.evaluation.rollouts import trivial_errors

FORMAT = "worldclone-results"
VERSION = 1
MAX_SEED = 2**32 - 1


def evaluate(
    clones: Clones,
    data: Recording | PathLike,
    *,
    context: int = 15,
    horizon: int = 48,
    windows: int = 200,
    long_rollouts: int = 32,
    probe_frames: int = 20_000,
    seed: int = 0,
) -> dict[str, Any]:
    """Measure one or several clones on the same windows of episodes that none was trained on.

    Returns what `results.json` holds (docs/evaluation.md). `long_rollouts=0` skips the faithful
    horizon, and `probe_frames=0` the probe and the position error.
    """
    check_at_least(1, context=context, horizon=horizon, windows=windows)
    check_at_least(0, long_rollouts=long_rollouts, probe_frames=probe_frames)
    check_seed(seed)
    recording = as_recording(data)
    longest = max(map(len, recording.actions)) + 1
    if longest < context + horizon:
        raise InputError(
            recording.path,
            f"its longest episode has {longest} frames, and a rollout needs {context} + {horizon}",
            "Record longer episodes, or lower --context or --horizon.",
        )
    named = line_up(clones)
    held = HeldOut(recording, named)
    exam = Exam(
        held,
        context,
        seed,
        held.windows(windows, context, horizon, seed),
        held.longest(long_rollouts, context),
        draw_sample(held, probe_frames, seed),
    )
    measured = [measure(name, clone, exam) for name, clone in named.items()]
    return _results(exam, measured) | {"notes": _notes(exam, measured, windows, probe_frames)}


def check_at_least(lowest: int, **options: int) -> None:
    for name, value in options.items():
        if value < lowest:
            raise InputError(name, f"it is {value}", f"Give {lowest} or more.")


def check_seed(seed: int) -> None:
    if not 0 <= seed <= MAX_SEED:
        raise InputError("seed", f"it is {seed}", f"Give a number from 0 to {MAX_SEED}.")


def _results(exam: Exam, measured: list[Measured]) -> dict[str, Any]:
    held = exam.held
    trivial = trivial_errors(held, exam.windows, exam.context)
    return {
        "format": FORMAT,
        "version": VERSION,
        "data": {
            "path": str(held.recording.path),
            "episodes": len(held.lengths),
            "frames": int(held.lengths.sum()),
        },
        "protocol": {
            "context": exam.context,
            "horizon": exam.windows[0].steps,
            "size": list(held.size),
            "seed": exam.seed,
            "windows": [[window.episode, window.start] for window in exam.windows],
            "faithful_threshold": exam.threshold,
            "probe_frames": len(exam.sample.poses) if exam.sample else 0,
        },
        "baselines": {name: exam.summarise(errors) for name, errors in trivial.items()},
        "clones": [one.results for one in measured],
    }


def _notes(exam: Exam, measured: list[Measured], windows: int, probe_frames: int) -> list[str]:
    """Every way in which the data fell short of the protocol."""
    held, notes = exam.held, []
    needed = exam.context + exam.windows[0].steps
    if short := int((held.lengths < needed).sum()):
        notes.append(f"Episodes of fewer than {needed} frames gave no window: {short} of them.")
    if len(exam.windows) < windows:
        notes.append(f"The data holds only {len(exam.windows)} of the {windows} windows asked for.")
    if len({window.episode for window in exam.windows}) < 2:
        notes.append("All windows come from one episode, so there is no confidence interval.")
    if any(one.clone.info.size != held.size for one in measured):
        notes.append("The clones differ in size, so all are measured at {}×{}.".format(*held.size))
    if probe_frames and not held.poses:
        notes.append("Not every episode has poses, so there is no probe and no position error.")
    elif probe_frames and measured[0].results["probe_mse"] is None:
        notes.append(f"The probe needs {MIN_EPISODES} episodes of over {WARM_UP_FRAMES} frames.")
    return notes
