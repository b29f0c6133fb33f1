"""The options of `train`, checked against each other and against the data."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from worldclone.clone import Clone, clone_file, load
from worldclone.data.errors import InputError, check_choice
from worldclone.data.files import PathLike
from worldclone.data.frames import Size, fit_size
from worldclone.data.gathering import Data, gather
from worldclone.data.recording import Recording
from worldclone.models.autoencoder import Autoencoder
from worldclone.simulation.axes import Axes
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.methods import DYNAMICS, METHODS
from worldclone.training.settings import Overrides, Settings, load_settings

AUTO = "auto"
MAX_HOLDOUT = 0.9
DEFAULT_SIDE_PIXELS = 64
MAX_SIDE_PIXELS = 512
CHECKSUM_DIGITS = 16


@dataclass(frozen=True)
class Job:
    recording: Recording
    dataset: TrainingSet
    method: str
    dynamics: str | None
    preset: str
    seed: int
    holdout: float | None
    settings: Settings
    earlier: Clone | None
    """The clone whose autoencoder is kept."""
    earlier_checksum: str | None
    step_length: float | None = None
    fit_poses: bool = False

    def recipe(self) -> dict[str, Any]:
        """All that shapes the clone, short of reading frames. Where files lie does not count."""
        recording = self.recording
        lengths = np.array([len(actions) for actions in recording.actions], "<i8")
        taken = lengths.tobytes() + np.concatenate(recording.actions).tobytes()
        return {
            "method": self.method,
            "dynamics": self.dynamics or "the method's best",
            "preset": self.preset,
            "size": self.dataset.size,
            "seed": self.seed,
            "holdout": self.holdout,
            "step_length": self.step_length,
            "fit_poses": self.fit_poses or None,
            "reused_autoencoder": self.earlier_checksum or "none",
            "data": {
                "episodes": len(recording),
                "steps": int(lengths.sum()),
                "size": recording.size,
                "source": recording.source,
                "actions_checksum": _checksum(taken),
            },
            **self.settings.model_dump(mode="json"),
        }


def make_job(
    data: Data,
    method: str,
    dynamics: str | None,
    preset: str,
    size: int | None,
    seed: int,
    config: Overrides,
    autoencoder: PathLike | None,
    holdout: float | None,
) -> Job:
    check_choice("method", method, [AUTO, *METHODS])
    if dynamics is not None:
        check_choice("dynamics", dynamics, DYNAMICS)
    if not 0 <= seed < 2**63:
        raise InputError("seed", f"{seed} is out of range", "Give a number from 0 to 2**63 - 1.")
    settings = load_settings(preset, config)
    recording = gather(data)
    earlier, checksum = None, None
    if autoencoder is not None:
        earlier = load(autoencoder, "cpu")
        checksum = _checksum(clone_file(autoencoder).read_bytes())
        method, size = earlier.info.method, size or max(earlier.info.size)
    holdout = _checked_holdout(holdout, method)
    if dynamics == "motion" and method in ("vae", "grwm"):
        raise InputError(
            "dynamics", f"motion needs poses, which {method} does not find", "Choose df or direct."
        )
    dataset = TrainingSet(
        recording,
        _training_size(recording.size, size),
        with_poses=method == "oracle",
        holdout=holdout,
    )
    if earlier is not None:
        settings = _inherited(settings, earlier, dataset, autoencoder)
    return Job(
        recording,
        dataset,
        method,
        dynamics,
        preset,
        int(seed),
        holdout,
        settings,
        earlier,
        checksum,
    )


def with_axes(job: Job, step_length: float | None, fit_poses: bool) -> Job:
    if step_length is None and not fit_poses:
        return job
    option = "fit_poses" if fit_poses else "step_length"
    if fit_poses and step_length is not None:
        raise InputError(
            option, "the recording's poses fix the step's length", "Give one of the two."
        )
    if job.method in ("vae", "grwm"):
        raise InputError(option, f"{job.method} finds no poses", "Choose --method auto or survey.")
    if fit_poses and not job.recording.has_poses:
        raise InputError(job.recording.path, "not every episode has poses", "Give --step-length.")
    scale = None if step_length is None else Axes.in_metres(step_length).scale
    return replace(job, step_length=scale, fit_poses=fit_poses)


def _checked_holdout(share: float | None, method: str) -> float | None:
    if share is None:
        return None
    if not (isinstance(share, int | float) and 0 <= share <= MAX_HOLDOUT):
        raise InputError(
            "holdout", f"{share!r} is out of range", f"Give a share from 0 to {MAX_HOLDOUT}."
        )
    if not share and method == AUTO:
        raise InputError(
            "holdout", "auto chooses by held-out walks", "Give more than 0, or name a --method."
        )
    return float(share)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:CHECKSUM_DIGITS]


def _training_size(own: Size, longer_side: int | None) -> Size:
    if longer_side is None:
        return fit_size(own, min(max(own), DEFAULT_SIDE_PIXELS))
    if not 1 <= longer_side <= MAX_SIDE_PIXELS:
        raise InputError(
            "size", f"{longer_side} is out of range", f"Give 1 to {MAX_SIDE_PIXELS} pixels."
        )
    return fit_size(own, longer_side)


def _inherited(
    settings: Settings, earlier: Clone, dataset: TrainingSet, source: object
) -> Settings:
    """`settings`, with those that the reused autoencoder was really trained under."""
    info = earlier.info
    if not isinstance(earlier.codec, Autoencoder):
        raise InputError(source, "it has no autoencoder", "Give a clone of method vae or grwm.")
    if (info.size, info.actions) != (dataset.size, dataset.action_numbers):
        raise InputError(
            source,
            f"it has size {info.size} and actions {info.actions}, "
            f"not {dataset.size} and {dataset.action_numbers}",
            "Give the data and the size that it was trained on.",
        )
    if info.action_shape != dataset.actions[0].shape[1:]:
        raise InputError(source, "it takes other action vectors", "Give the data that it learned.")
    kept = {name: info.settings[name] for name in ("autoencoder", "vae", "grwm")}
    return Settings.model_validate(settings.model_dump() | kept)
