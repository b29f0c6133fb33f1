"""Recording → Clone: a method finds the states, then dynamics learn how they move."""

from itertools import count
from pathlib import Path
from typing import cast

import torch
from safetensors.torch import save

from worldclone import progress
from worldclone.clone import FILE_NAME, Clone, CloneInfo, load
from worldclone.data.checks.report import check_for_training
from worldclone.data.errors import InputError, check_choice
from worldclone.data.files import PathLike, atomic, make_folder, refuse_existing
from worldclone.data.frames import Size, fit_size
from worldclone.data.recording import Recording, as_recording
from worldclone.models.autoencoder import Autoencoder
from worldclone.models.parts import Dynamics, default_device
from worldclone.survey.codec import PoseCodec
from worldclone.survey.discovery import NoSurvey
from worldclone.training.corpus import Corpus
from worldclone.training.keepsakes import action_bounds, action_effects, pick_starts
from worldclone.training.loop import Diverged
from worldclone.training.methods import DYNAMICS, METHODS, encoded
from worldclone.training.settings import Overrides, Settings, load_settings
from worldclone.training.verdict import held_out_error

DEFAULT_SIDE_PIXELS = 64
MAX_SIDE_PIXELS = 512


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
) -> Clone:
    """Learn a clone from `data`, and write it to `out`/clone.safetensors.

    `dynamics` defaults to the method's best, and `size`, the longer side in pixels, to the data's
    own, at most 64. `config` replaces settings of the preset. `autoencoder` names a `vae` or `grwm`
    clone whose method, size and autoencoder are kept, so that only the dynamics are trained.
    `check` looks at the data first, and refuses clearly shifted actions.
    """
    check_choice("method", method, METHODS)
    if dynamics is not None:
        check_choice("dynamics", dynamics, DYNAMICS)
    if not 0 <= seed < 2**63:
        raise InputError("seed", f"{seed} is out of range", "Give a number from 0 to 2**63 - 1.")
    settings = load_settings(preset, config)
    folder = Path(out).expanduser()
    refuse_existing(folder / FILE_NAME)
    recording = as_recording(data)
    earlier = None if autoencoder is None else load(autoencoder)
    if earlier is not None:
        method, size = earlier.info.method, size or max(earlier.info.size)
    if dynamics == "motion" and method in ("vae", "grwm"):
        raise InputError(
            "dynamics", f"motion needs poses, which {method} does not find", "Choose df or direct."
        )
    if recording.action_shape and method in ("survey", "oracle"):
        raise InputError(
            recording.path,
            f"its actions are continuous vectors, and {method} needs a few distinct actions",
            "Choose --method grwm or vae.",
        )
    corpus = Corpus(recording, _training_size(recording.size, size), with_poses=method == "oracle")
    if earlier is not None:
        settings = _inherited(settings, earlier, corpus, autoencoder)
    for warning in check_for_training(recording) if check else ():
        progress.say(f"Warning: {warning}")
    make_folder(folder)

    device = default_device()
    forked = [] if device.type == "cpu" else range(torch.accelerator.device_count())
    with torch.random.fork_rng(forked, device_type=device.type), torch.enable_grad():
        torch.manual_seed(seed)
        try:
            if earlier is not None and isinstance(earlier.codec, Autoencoder):
                found = encoded(earlier.codec, corpus, device)
            else:
                found = METHODS[method](corpus, settings, device)
        except NoSurvey as error:
            raise InputError(
                corpus.path, f"it cannot be surveyed: {error}", "Choose --method grwm."
            ) from error
        except Diverged as error:
            weights = {k: v.cpu().contiguous().clone() for k, v in error.model.state_dict().items()}
            with atomic(rescue := _rescue_path(folder)) as scratch:
                scratch.write_bytes(save(weights))
            raise _stopped(error, rescue) from error
        if method == "auto":
            method = "survey" if isinstance(found.codec, PoseCodec) else "grwm"
            dynamics = None if (method, dynamics) == ("grwm", "motion") else dynamics
        held_out = corpus.held_out()
        info = CloneInfo(
            method=method,
            dynamics=dynamics or found.dynamics,
            size=corpus.size,
            actions=corpus.action_numbers,
            action_names=recording.action_names,
            action_shape=recording.action_shape,
            action_bounds=action_bounds(recording),
            action_effects=action_effects(recording, corpus.action_numbers),
            source=recording.source,
            preset=preset,
            seed=seed,
            settings=settings.model_dump(mode="json"),
            episodes=sorted({*corpus.seen(), *(earlier.info.episodes if earlier else ())}),
            notes=found.notes,
        )
        # Seeded anew, so that the dynamics are the same whether or not the autoencoder is reused.
        torch.manual_seed(seed)
        try:
            moves = DYNAMICS[info.dynamics](found, corpus.action_space, settings, device)
        except Diverged as error:
            rescue = _rescue_path(folder)
            Clone(found.codec, cast(Dynamics, error.model), info).save(rescue)
            raise _stopped(error, rescue) from error
    clone = Clone(found.codec, moves, info, pick_starts(found.trajectories))
    if error_figures := held_out_error(clone, held_out):
        clone.info = info.model_copy(update={"notes": info.notes | {"held_out": error_figures}})
    clone.save(folder / FILE_NAME)
    return clone


def _training_size(own: Size, longer_side: int | None) -> Size:
    if longer_side is None:
        return fit_size(own, min(max(own), DEFAULT_SIDE_PIXELS))
    if not 1 <= longer_side <= MAX_SIDE_PIXELS:
        raise InputError(
            "size", f"{longer_side} is out of range", f"Give 1 to {MAX_SIDE_PIXELS} pixels."
        )
    return fit_size(own, longer_side)


def _inherited(settings: Settings, earlier: Clone, corpus: Corpus, source: object) -> Settings:
    """`settings`, with those that the reused autoencoder was really trained under."""
    info = earlier.info
    if not isinstance(earlier.codec, Autoencoder):
        raise InputError(source, "it has no autoencoder", "Give a clone of method vae or grwm.")
    if (info.size, info.actions) != (corpus.size, corpus.action_numbers):
        raise InputError(
            source,
            f"it has size {info.size} and actions {info.actions}, "
            f"not {corpus.size} and {corpus.action_numbers}",
            "Give the data and the size that it was trained on.",
        )
    if info.action_shape != corpus.actions[0].shape[1:]:
        raise InputError(source, "it takes other action vectors", "Give the data that it learned.")
    kept = {name: info.settings[name] for name in ("autoencoder", "vae", "grwm")}
    return Settings.model_validate(settings.model_dump() | kept)


def _rescue_path(folder: Path) -> Path:
    paths = (folder / f"last-good-{number}.safetensors" for number in count(1))
    return next(path for path in paths if not path.exists())


def _stopped(error: Diverged, rescue: Path) -> InputError:
    return InputError(
        rescue,
        f"{error}, so training stopped and kept its last good state here",
        "Lower that stage's learning_rate in a settings file, and train again.",
    )
