"""Recording → Clone: a method finds the states, then dynamics learn how they move."""

from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save
from torch import nn

from worldclone import progress
from worldclone.clone import Clone
from worldclone.data.checks.report import check_for_training
from worldclone.data.errors import InputError
from worldclone.data.files import TRAINING_RECIPE, PathLike, atomic, user_path
from worldclone.data.gathering import Data, Gathered
from worldclone.data.recording import Recording
from worldclone.models.devices import Device, float32_by_default
from worldclone.scoring.grade import UNUSABLE
from worldclone.survey.errors import NoSurvey
from worldclone.training.axes import set_axes
from worldclone.training.clones import DynamicsDiverged, Trainer
from worldclone.training.engine.checkpoints import CheckpointManager
from worldclone.training.engine.distributed import distributed_context
from worldclone.training.engine.logs import require_tensorboard
from worldclone.training.engine.loop import Diverged
from worldclone.training.job import Job, make_job, with_axes
from worldclone.training.run_dir import RunDir
from worldclone.training.settings import Overrides


@torch.inference_mode(False)
@float32_by_default()
def train(
    data: Data,
    out: PathLike,
    *,
    method: str = "auto",
    dynamics: str | None = None,
    preset: str = "fast",
    size: int | None = None,
    seed: int = 0,
    config: Overrides = None,
    autoencoder: PathLike | None = None,
    holdout: float | None = None,
    step_length: float | None = None,
    fit_poses: bool = False,
    check: bool = True,
    tensorboard: bool = False,
    device: Device = None,
) -> Clone:
    """Learn a clone from `data`, and write it to `out`/clone.safetensors.

    `data` is a recording or its folder, a list of several of one world, or a list of episodes.
    `holdout` is the share of the steps that only serve to grade the clone: by default a tenth, and
    at most 3,072. The grade is `clone.info.notes["grade"]`.

    `Clone.pose` counts in steps. `step_length`, the metres in a step forward, makes that metres.
    `fit_poses` gives the unit and the axes of the recording's poses, by a fit after training.

    `dynamics` defaults to the method's best, and `size`, the longer side in pixels, to the data's
    own, at most 64. `config` replaces settings of the preset. `autoencoder` names a `vae` or `grwm`
    clone whose method, size and autoencoder are kept, so that only the dynamics are trained.
    `check` looks at the data first, and refuses clearly shifted actions. `tensorboard` also writes
    the log for TensorBoard. `device` defaults to CUDA if there is one, and else the CPU.

    The same call continues a run that was stopped, and returns the clone of one that finished.
    Under `torchrun`, every process must make it, and all train the one clone.
    """
    if tensorboard:
        require_tensorboard()
    ranks = distributed_context(device)
    job = make_job(data, method, dynamics, preset, size, seed, config, autoencoder, holdout)
    job = with_axes(job, step_length, fit_poses)
    _refuse_data(user_path(out), job)
    folder = RunDir(user_path(out), job.recipe(), job.dataset, ranks)
    with progress.muted(not ranks.is_main):
        for warning in ranks.on_main(lambda: _warnings(job.recording)) if check else ():
            progress.say(f"Warning: {warning}")
        with folder.claim() as finished:
            if finished is not None:
                progress.say(f"{folder.path} already holds the clone of these settings and data.")
                return finished
            forked = [] if ranks.device.type == "cpu" else range(torch.accelerator.device_count())
            with (
                folder.checkpoints(tensorboard) as checkpoints,
                torch.random.fork_rng(forked, device_type=ranks.device.type),
                torch.accelerator.device_index(ranks.device.index),
                torch.enable_grad(),
            ):
                clone = _run(job, folder, checkpoints)
                set_axes(clone, job)
                folder.finish(clone)
            if clone.info.notes.get("grade") == UNUSABLE:
                progress.say("Warning: the clone is unusable.")
            return clone


def _refuse_data(out: Path, job: Job) -> None:
    """`train A B`, with OUT forgotten, would learn from A alone."""
    own = [folder.resolve() for folder in job.dataset.folders]
    if out.resolve() in own or (out / TRAINING_RECIPE).exists():
        return
    try:
        Recording(out)
    except InputError:
        return
    raise InputError(
        out, "it holds a recording", "Give a folder for the clone, after all the data."
    )


def _warnings(recording: Recording) -> list[str]:
    """Actions may be shifted in one of several recordings, but the amount counts in all."""
    for part in recording.parts if isinstance(recording, Gathered) else ():
        check_for_training(part)
    return check_for_training(recording)


def _run(job: Job, folder: RunDir, checkpoints: CheckpointManager) -> Clone:
    try:
        return Trainer(job, checkpoints).run()
    except NoSurvey as error:
        folder.clear()
        raise InputError(
            job.dataset.path, f"it cannot be surveyed: {error}", "Choose --method grwm."
        ) from error
    except DynamicsDiverged as error:
        raise _stopped(error, folder.rescue(error.clone.save)) from error
    except Diverged as error:
        raise _stopped(error, folder.rescue(partial(_save_weights, error.model))) from error


def _save_weights(model: nn.Module, path: Path) -> None:
    weights = {name: value.cpu().contiguous().clone() for name, value in model.state_dict().items()}
    with atomic(path) as scratch:
        scratch.write_bytes(save(weights))


def _stopped(error: Diverged, rescue: Path) -> InputError:
    return InputError(
        rescue,
        f"{error}, so training stopped and kept its last good state here",
        "Lower that stage's learning_rate in a settings file, and train again.",
    )
