"""The protocol, from clones and held-out data to results."""

from itertools import chain
from typing import Any

import numpy as np

from worldclone.clone import Clone
from worldclone.data.errors import InputError, require_whole
from worldclone.data.files import PathLike, user_path
from worldclone.data.gathering import Data, excerpts, gather
from worldclone.data.protocol import CONTEXT, HORIZON, frame_errors
from worldclone.data.recording import Recording
from worldclone.evaluation.fit import check_fit, other_world, unseen_spans
from worldclone.evaluation.lineup import Clones, line_up
from worldclone.evaluation.measure import Exam, Measured, measure, picture_scores
from worldclone.evaluation.probe import MIN_EPISODES, WARM_UP_FRAMES, draw_sample
from worldclone.evaluation.replay import noted_recordings, replays, training_part
from worldclone.evaluation.report import claim, write_report
from worldclone.evaluation.table import BASELINES
from worldclone.models.devices import Device
from worldclone.scoring.heldout import HeldOut
from worldclone.scoring.pictures import ssim
from worldclone.scoring.rollouts import MAX_SEED, trivial_scores

FORMAT = "worldclone-results"
VERSION = 1
PARTIAL = (
    "This is training data, so only the part that training held out is measured: "
    "{:,} of {:,} frames."
)
NO_TRAINING_DATA = "The replay predictor needs the training data: name it with --train-data."
SHORT_TRAINING_DATA = "No training episode is as long as a window, so there is no replay predictor."


def evaluate(
    clones: Clones,
    data: Data,
    *,
    out: PathLike | None = None,
    context: int = CONTEXT,
    horizon: int = HORIZON,
    windows: int = 200,
    long_rollouts: int = 32,
    probe_frames: int = 20_000,
    train_data: Data | None = None,
    replay_frames: int = 200_000,
    seed: int = 0,
    device: Device = None,
) -> dict[str, Any]:
    """Measure one or several clones on the same windows of episodes that none was trained on.

    Returns the results (docs/evaluation.md). The folder `out` gets them as `results.json`, with
    `report.html`. `long_rollouts=0` skips the faithful horizon, and `probe_frames=0` the probe
    and the position error. Of training data, only the part that was held out is used.

    The replay predictor searches `replay_frames` of `train_data`, which defaults to the data that
    `train` read, if it is still there.
    """
    require_whole("context", context, 1)
    require_whole("horizon", horizon, 1)
    require_whole("windows", windows, 1)
    require_whole("long_rollouts", long_rollouts, 0)
    require_whole("probe_frames", probe_frames, 0)
    require_whole("seed", seed, 0, MAX_SEED)
    require_whole("replay_frames", replay_frames, 0)
    recording, named = gather(data), line_up(clones, device)
    for name, clone in named.items():
        check_fit(recording, name, clone)
    spans = unseen_spans(recording, named)
    unseen = excerpts(recording, spans)
    partial = _frames(unseen) < _frames(recording)
    _check_length(unseen, context, horizon, partial)
    training = _training(named, recording, train_data) if replay_frames else None
    held = HeldOut(unseen, [clone.info.size for clone in named.values()])
    folder = None if out is None else user_path(out)
    if folder:
        claim(folder)
    exam = Exam(
        held,
        spans,
        int(context),
        int(seed),
        held.windows(windows, context, int(horizon), seed),
        held.longest(long_rollouts, context),
        draw_sample(held, probe_frames, seed),
    )
    measured = [measure(name, clone, exam) for name, clone in named.items()]
    results = _results(exam, measured, _baselines(exam, training, replay_frames), partial)
    results["notes"] = _notes(exam, measured, windows, probe_frames)
    if partial:
        results["notes"].insert(0, PARTIAL.format(_frames(unseen), _frames(recording)))
    if replay_frames and results["baselines"]["replay"] is None:
        results["notes"].append(NO_TRAINING_DATA if training is None else SHORT_TRAINING_DATA)
    if folder:
        write_report(folder, results, exam, measured)
    return results


def _frames(recording: Recording) -> int:
    return sum(len(actions) + 1 for actions in recording.actions)


def _check_length(unseen: Recording, context: int, horizon: int, partial: bool) -> None:
    longest = max(map(len, unseen.actions)) + 1
    if longest < context + horizon:
        raise InputError(
            unseen.path,
            f"its longest {'held-out walk' if partial else 'episode'} has {longest} frames, "
            f"and a rollout needs {context} + {horizon}",
            "Lower --context or --horizon, or "
            + ("train with a larger --holdout." if partial else "record longer episodes."),
        )


def _training(named: dict[str, Clone], data: Recording, given: Data | None) -> Recording | None:
    clones = named.values()
    if given is None:
        return training_part(clones, chain(noted_recordings(clones), [data]))
    recording = gather(given)
    if (found := training_part(clones, [recording])) is None:
        raise InputError(
            recording.path, "no clone was trained on any of it", "Give the data that `train` read."
        )
    return found


def _baselines(exam: Exam, training: Recording | None, replay_frames: int) -> dict[str, Any]:
    held, windows, context = exam.held, exam.windows, exam.context
    errors, similar = (trivial_scores(held, windows, context, s) for s in (frame_errors, ssim))
    replayed = {}
    for row, shown in replays(held, windows, context, training, replay_frames) if training else ():
        episode, start, steps = windows[row]
        true = held.frames(episode, start + context, steps)
        replayed[row] = frame_errors(shown, true), ssim(shown, true)
    if replayed:
        errors["replay"], similar["replay"] = np.stack([replayed[r] for r in sorted(replayed)], 1)
    return dict.fromkeys(BASELINES) | {
        name: exam.summarise(errors[name]) | picture_scores(errors[name], similar[name])
        for name in errors
    }


def _results(
    exam: Exam, measured: list[Measured], baselines: dict[str, Any], partial: bool
) -> dict[str, Any]:
    held = exam.held
    return {
        "format": FORMAT,
        "version": VERSION,
        "data": {
            "path": str(held.recording.path),
            "episodes": len(held.lengths),
            "frames": int(held.lengths.sum()),
            "held_out_part": partial,
        },
        "protocol": {
            "context": exam.context,
            "horizon": exam.windows[0].steps,
            "size": list(held.size),
            "seed": exam.seed,
            "windows": [exam.place(window) for window in exam.windows],
            "faithful_threshold": held.threshold,
            "probe_frames": len(exam.sample.poses) if exam.sample else 0,
        },
        "baselines": baselines,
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
