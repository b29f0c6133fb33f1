"""Learn a deterministic 3D world from first-person frames and actions, and simulate it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from worldclone.apps.envs.registration import register_when_possible

if TYPE_CHECKING:
    from worldclone.apps.demo import demo
    from worldclone.apps.export import export
    from worldclone.apps.importing import import_data
    from worldclone.apps.inspect import inspect
    from worldclone.apps.planning.plan import plan
    from worldclone.apps.planning.planner import Planner
    from worldclone.apps.planning.trials import navigate
    from worldclone.apps.play.play import play
    from worldclone.apps.reproduce.run import reproduce
    from worldclone.apps.rollout import rollout
    from worldclone.clone import Clone, CloneState, load
    from worldclone.data.episode import Episode
    from worldclone.data.errors import InputError
    from worldclone.data.recording import Recording
    from worldclone.evaluation.evaluate import evaluate
    from worldclone.training.train import train
    from worldclone.worlds.record import record

__all__ = [
    "Clone",
    "CloneState",
    "Episode",
    "InputError",
    "Planner",
    "Recording",
    "demo",
    "evaluate",
    "export",
    "import_data",
    "inspect",
    "load",
    "navigate",
    "plan",
    "play",
    "record",
    "reproduce",
    "rollout",
    "train",
]

# Imported on first use, so that `--help` does not wait for PyTorch.
_HOMES = {
    "Clone": "clone",
    "CloneState": "clone",
    "Episode": "data.episode",
    "InputError": "data.errors",
    "Planner": "apps.planning.planner",
    "Recording": "data.recording",
    "demo": "apps.demo",
    "evaluate": "evaluation.evaluate",
    "export": "apps.export",
    "import_data": "apps.importing",
    "inspect": "apps.inspect",
    "load": "clone",
    "navigate": "apps.planning.trials",
    "plan": "apps.planning.plan",
    "play": "apps.play.play",
    "record": "worlds.record",
    "reproduce": "apps.reproduce.run",
    "rollout": "apps.rollout",
    "train": "training.train",
}

register_when_possible()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'worldclone' has no attribute {name!r}")
    return getattr(import_module(f"worldclone.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
