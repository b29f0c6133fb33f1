"""Recording → Clone: a method finds the states, then dynamics learn how they move."""

from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import cast

import torch
from safetensors.torch import save
from torch import nn

from worldclone import progress
from worldclone.clone import Clone, CloneInfo
from worldclone.data.checks.report import check_for_training
from worldclone.data.errors import InputError
from worldclone.data.files import PathLike, atomic, user_path
from worldclone.data.recording import Recording
from worldclone.models.autoencoder import Autoencoder
from worldclone.models.devices import Device
from worldclone.models.parts import Dynamics
from worldclone.survey.codec import PoseCodec
from worldclone.survey.errors import NoSurvey
from worldclone.training.engine.checkpoints import CheckpointManager
from worldclone.training.engine.distributed import distributed_context
from worldclone.training.engine.logs import require_tensorboard
from worldclone.training.engine.loop import Diverged
from worldclone.training.held_out import held_out_error
from worldclone.training.job import Job, make_job
from worldclone.training.metadata import action_bounds, action_effects, pick_starts
from worldclone.training.methods import DYNAMICS, METHODS, encoded
from worldclone.training.representation import Representation
from worldclone.training.run_dir import RunDir
from worldclone.training.settings import Overrides


@torch.inference_mode(False)
def train(
    data: Recording | PathLike,
    out: PathLike,
    *,
    method: str = "auto",
    dynamics: str | None = None,
    preset: str = "fast",
    size: int | None = None,
    seed: int = 0,
    config: Overrides = None,
    autoencoder: PathLike | None = None,
    check: bool = True,
    tensorboard: bool = False,
    device: Device = None,
) -> Clone:
    """Learn a clone from `data`, and write it to `out`/clone.safetensors.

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
    job = make_job(data, method, dynamics, preset, size, seed, config, autoencoder)
    folder = RunDir(user_path(out), job.recipe(), job.dataset, ranks)
    with progress.muted(not ranks.is_main):
        for warning in (
            ranks.on_main(lambda: list(check_for_training(job.recording))) if check else ()
        ):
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
                found = _find_states(job, folder, ranks.device)
                clone = _add_dynamics(job, found, folder, checkpoints)
                folder.finish(clone)
            return clone


def _find_states(job: Job, folder: RunDir, device: torch.device) -> Representation:
    torch.manual_seed(job.seed)
    try:
        if job.earlier is not None:
            return encoded(cast(Autoencoder, job.earlier.codec).to(device), job.dataset, device)
        return METHODS[job.method](job.dataset, job.settings, device)
    except NoSurvey as error:
        folder.clear()
        raise InputError(
            job.dataset.path, f"it cannot be surveyed: {error}", "Choose --method grwm."
        ) from error
    except Diverged as error:
        raise _stopped(error, folder.rescue(partial(_save_weights, error.model))) from error


def _add_dynamics(
    job: Job, found: Representation, folder: RunDir, checkpoints: CheckpointManager
) -> Clone:
    held_out, device = job.dataset.held_out(), checkpoints.ranks.device
    info = _describe(job, found)

    def clone_of(dynamics: nn.Module) -> Clone:
        starts = pick_starts(found.trajectories)
        return Clone(found.codec, cast(Dynamics, dynamics), info, starts, device)

    # A copy, since a clone freezes its parts.
    checkpoints.held_out = lambda model: held_out_error(clone_of(deepcopy(model)), held_out)
    # Seeded anew, so that the dynamics are the same whether or not the autoencoder is reused.
    torch.manual_seed(job.seed)
    try:
        moves = DYNAMICS[info.dynamics](found, job.dataset.action_space, job.settings, device)
    except Diverged as error:
        raise _stopped(error, folder.rescue(clone_of(error.model).save)) from error
    clone = clone_of(moves)
    if figures := held_out_error(clone, held_out):
        clone.info = info.model_copy(update={"notes": info.notes | {"held_out": figures}})
        checkpoints.log(stage="clone", step=0, **figures)
    return clone


def _describe(job: Job, found: Representation) -> CloneInfo:
    method, dynamics, recording, dataset = job.method, job.dynamics, job.recording, job.dataset
    if method == "auto":
        method = "survey" if isinstance(found.codec, PoseCodec) else "grwm"
        dynamics = None if (method, dynamics) == ("grwm", "motion") else dynamics
    return CloneInfo(
        method=method,
        dynamics=dynamics or found.dynamics,
        size=dataset.size,
        actions=dataset.action_numbers,
        action_names=recording.action_names,
        action_shape=recording.action_shape,
        action_bounds=action_bounds(recording),
        action_effects=action_effects(recording, dataset.action_numbers),
        source=recording.source,
        preset=job.preset,
        seed=job.seed,
        settings=job.settings.model_dump(mode="json"),
        episodes=sorted({*dataset.seen(), *(job.earlier.info.episodes if job.earlier else ())}),
        origins=sorted({*dataset.origins(), *(job.earlier.info.origins if job.earlier else ())}),
        notes=found.notes,
    )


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
