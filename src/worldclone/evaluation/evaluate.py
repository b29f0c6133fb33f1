"""The protocol, from clones and held-out data to results."""

from typing import Any

from worldclone.data.errors import InputError, require_whole
from worldclone.data.files import PathLike, user_path
from worldclone.data.opening import as_recording
from worldclone.data.protocol import CONTEXT, HORIZON
from worldclone.data.recording import Recording
from worldclone.evaluation.fit import other_world
from worldclone.evaluation.heldout import HeldOut
from worldclone.evaluation.lineup import Clones, line_up
from worldclone.evaluation.measure import Exam, Measured, measure
from worldclone.evaluation.probe import MIN_EPISODES, WARM_UP_FRAMES, draw_sample
from worldclone.evaluation.report import claim, write_report
from worldclone.evaluation.rollouts import MAX_SEED, trivial_errors
from worldclone.models.devices import Device

FORMAT = "worldclone-results"
VERSION = 1


def evaluate(
    clones: Clones,
    data: Recording | PathLike,
    *,
    out: PathLike | None = None,
    context: int = CONTEXT,
    horizon: int = HORIZON,
    windows: int = 200,
    long_rollouts: int = 32,
    probe_frames: int = 20_000,
    seed: int = 0,
    device: Device = None,
) -> dict[str, Any]:
    """Measure one or several clones on the same windows of episodes that none was trained on.

    Returns the results (docs/evaluation.md). The folder `out` gets them as `results.json`, with
    `report.html`. `long_rollouts=0` skips the faithful horizon, and `probe_frames=0` the probe
    and the position error.
    """
    require_whole("context", context, 1)
    require_whole("horizon", horizon, 1)
    require_whole("windows", windows, 1)
    require_whole("long_rollouts", long_rollouts, 0)
    require_whole("probe_frames", probe_frames, 0)
    require_whole("seed", seed, 0, MAX_SEED)
    recording = as_recording(data)
    longest = max(map(len, recording.actions)) + 1
    if longest < context + horizon:
        raise InputError(
            recording.path,
            f"its longest episode has {longest} frames, and a rollout needs {context} + {horizon}",
            "Record longer episodes, or lower --context or --horizon.",
        )
    named = line_up(clones, device)
    held = HeldOut(recording, named)
    folder = None if out is None else user_path(out)
    if folder:
        claim(folder)
    exam = Exam(
        held,
        int(context),
        int(seed),
        held.windows(windows, context, int(horizon), seed),
        held.longest(long_rollouts, context),
        draw_sample(held, probe_frames, seed),
    )
    measured = [measure(name, clone, exam) for name, clone in named.items()]
    results = _results(exam, measured) | {"notes": _notes(exam, measured, windows, probe_frames)}
    if folder:
        write_report(folder, results, exam, measured)
    return results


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
    held = exam.held
    notes = [note for one in measured if (note := other_world(held.recording, one.name, one.clone))]
    needed = exam.context + exam.windows[0].steps
    if short := int((held.lengths < needed).sum()):
        notes.append(f"Episodes of fewer than {needed} frames gave no window: {short} of them.")
    if len(exam.windows) < windows:
        notes.append(f"The data holds only {len(exam.windows)} of the {windows} windows asked for.")
    if len({window.episode for window in exam.windows}) < 2:
        notes.append("All windows come from one episode, so there is no confidence interval.")
    if any(one.clone.info.size != held.size for one in measured):
        notes.append("The clones differ in size, so all are measured at {}×{}.".format(*held.size))
    if len(held.overview) < len(held.lengths):
        notes.append(f"The mean frame is that of {len(held.overview)} episodes drawn at random.")
    if probe_frames and not held.recording.has_poses:
        notes.append("Not every episode has poses, so there is no probe and no position error.")
    elif probe_frames and measured[0].results["probe_mse"] is None:
        notes.append(
            f"The probe needs frames of {MIN_EPISODES} episodes, each of over {WARM_UP_FRAMES}."
        )
    return notes
