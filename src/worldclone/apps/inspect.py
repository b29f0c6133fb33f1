"""What a recording or a clone holds."""

from pathlib import Path
from typing import Any

import numpy as np

from worldclone.data.errors import InputError
from worldclone.data.files import PathLike
from worldclone.data.recording import Recording

DATA_SUFFIXES = (".npz", ".h5", ".json")


def inspect(path: PathLike) -> dict[str, Any]:
    """Describe a recording, a folder of plain episodes or a clone, in values that suit JSON."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(path, "there is no such file or folder", "Give a recording or a clone.")
    if any(path.glob("*.safetensors")) or (path.is_file() and path.suffix not in DATA_SUFFIXES):
        return _clone(path)
    return _data(Recording(path))


def _data(recording: Recording) -> dict[str, Any]:
    steps = [len(actions) for actions in recording.actions]
    numbers, counts = np.unique(np.concatenate(recording.actions), return_counts=True)
    return {
        "kind": "data",
        "path": str(recording.path),
        "episodes": len(recording),
        "frames": sum(steps) + len(steps),
        "steps": {"shortest": min(steps), "longest": max(steps), "total": sum(steps)},
        "size": list(recording.size),
        "has_poses": recording.has_poses,
        "actions": dict(zip(map(str, numbers.tolist()), counts.tolist(), strict=True)),
        "source": recording.source,
    }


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
        **clone.info.model_dump(mode="json", exclude={"episodes"}),
    }
