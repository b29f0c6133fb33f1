"""What a recording holds and whether it can teach a clone; or how a clone was made."""

from pathlib import Path
from typing import Any

import numpy as np

from worldclone.apps.contact import write_sheet
from worldclone.data.checks.report import check_recording, repair_command
from worldclone.data.errors import InputError
from worldclone.data.files import TRAINING_RECIPE, PathLike, refuse_existing, user_path
from worldclone.data.opening import as_recording
from worldclone.data.recording import Recording

DATA_SUFFIXES = (".npz", ".h5", ".hdf5", ".json")


def inspect(path: PathLike, *, sheet: PathLike | None = None) -> dict[str, Any]:
    """Describe a recording, a folder of plain episodes or a clone, in values that suit JSON.

    `sheet` is a new .png file for a contact sheet of the data.
    """
    path, picture = user_path(path), None if sheet is None else user_path(sheet)
    if not path.exists():
        raise InputError(path, "there is no such file or folder", "Give a recording or a clone.")
    if (path / TRAINING_RECIPE).exists() and not any(path.glob("*.safetensors")):
        raise InputError(path, "its training has not finished", "Run the same `train` again.")
    if any(path.glob("*.safetensors")) or (path.is_file() and path.suffix not in DATA_SUFFIXES):
        if picture is not None:
            raise InputError("sheet", "a clone has no contact sheet", "Use `worldclone rollout`.")
        return _clone(path)
    if picture is not None:
        if picture.suffix.lower() != ".png":
            raise InputError(picture, "its ending names no known format", "Use .png.")
        refuse_existing(picture)
    recording = as_recording(path)
    facts = _data(recording)
    if picture is not None:
        write_sheet(picture, recording)
        facts["sheet"] = str(picture)
    return facts


def _data(recording: Recording) -> dict[str, Any]:
    steps = [len(actions) for actions in recording.actions]
    return {
        "kind": "data",
        "path": str(recording.path),
        "episodes": len(recording),
        "frames": sum(steps) + len(steps),
        "steps": {"shortest": min(steps), "longest": max(steps), "total": sum(steps)},
        "size": list(recording.size),
        "has_poses": recording.has_poses,
        **_balance(recording),
        "source": recording.source,
        "checks": _checks(recording),
    }


def _balance(recording: Recording) -> dict[str, Any]:
    taken = np.concatenate(recording.actions)
    if not recording.action_shape:
        numbers, counts = np.unique(taken, return_counts=True)
        actions = dict(zip(map(str, numbers.tolist()), counts.tolist(), strict=True))
        return {"actions": actions, "action_names": recording.action_names}
    figures = ("min", "mean", "max", "std") if len(taken) else ()
    spread = {name: getattr(np, name)(taken.astype(float), 0).tolist() for name in figures}
    return {"action_vectors": {"width": taken.shape[1], **spread}}


def _checks(recording: Recording) -> dict[str, Any]:
    checks: dict[str, Any] = {}
    for question, (verdict, reason, shift) in check_recording(recording).items():
        checks[question] = {"verdict": verdict, "reason": reason}
        if shift:
            checks[question] |= {"shift": shift, "repair": repair_command(recording, shift)}
    return checks


def _clone(path: Path) -> dict[str, Any]:
    # Imported here, so that looking at data does not wait for PyTorch.
    from worldclone.clone import clone_file, load

    clone, file = load(path, "cpu"), clone_file(path)
    return {
        "kind": "clone",
        "path": str(file),
        "bytes": file.stat().st_size,
        "parameters": {
            name: sum(weights.numel() for weights in part.parameters())
            for name, part in (("codec", clone.codec), ("dynamics", clone.dynamics))
        },
        "training_episodes": len(clone.info.episodes),
        **clone.info.model_dump(mode="json", exclude={"episodes", "origins", "held_out"}),
        **{key: clone.info.notes.get(key) for key in ("held_out", "grade", "limit")},
    }
