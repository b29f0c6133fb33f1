"""Learn a deterministic 3D world from first-person frames and actions, and simulate it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from worldclone.apps.demo import demo
    from worldclone.apps.importing import import_data
    from worldclone.apps.inspect import inspect
    from worldclone.apps.reproduce.run import reproduce
    from worldclone.apps.rollout import rollout
    from worldclone.clone import Clone, load
    from worldclone.data.episode import Episode
    from worldclone.data.errors import InputError
    from worldclone.data.recording import Recording
    from worldclone.evaluation.evaluate import evaluate
    from worldclone.training.train import train
    from worldclone.worlds.record import record

__all__ = [
    "Clone",
    "Episode",
    "InputError",
    "Recording",
    "demo",
    "evaluate",
    "import_data",
    "inspect",
    "load",
    "record",
    "reproduce",
    "rollout",
    "train",
]

# Imported on first use, so that `--help` does not wait for PyTorch.
_HOMES = {
    "Clone": "clone",
    "Episode": "data.episode",
    "InputError": "data.errors",
    "Recording": "data.recording",
    "demo": "apps.demo",
    "evaluate": "evaluation.evaluate",
    "import_data": "apps.importing",
    "inspect": "apps.inspect",
    "load": "clone",
    "record": "worlds.record",
    "reproduce": "apps.reproduce.run",
    "rollout": "apps.rollout",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'worldclone' has no attribute {name!r}")
    return getattr(import_module(f"worldclone.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
