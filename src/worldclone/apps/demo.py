"""The whole path in one call: record a village, clone it, and set the two side by side."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from worldclone import progress
from worldclone.apps.rollout import rollout
from worldclone.clone import FILE_NAME
from worldclone.data.errors import InputError
from worldclone.data.files import PathLike, atomic, refuse_existing, user_path
from worldclone.data.shards import MANIFEST
from worldclone.evaluation.evaluate import evaluate
from worldclone.evaluation.report import REPORT
from worldclone.training.train import train
from worldclone.worlds.record import record

PLAN_FILE = "demo.json"
FILM, STRIP = "rollout.gif", "rollout.png"


@dataclass(frozen=True)
class Plan:
    """Sized for ten minutes on two cores."""

    world: str = "village"
    size: int = 64
    methods: tuple[str, ...] = ("survey",)
    preset: str = "demo"
    episodes: int = 160
    steps: int = 250
    held_out_episodes: int = 12
    held_out_steps: int = 300
    film_steps: int = 200
    strip_steps: int = 70
    windows: int = 48
    probe_frames: int = 1500
    step: float = 0.75
    """Longer than the village's own, so that few walks cover it and cross each other."""


def demo(out: PathLike = "demo", plan: Plan | None = None) -> dict[str, Any]:
    """Leave data, clones, `report.html` and pictures in `out`. Returns the evaluation's results.

    A second run keeps the data, clones and pictures that are there, and makes the rest.
    """
    folder, plan = user_path(out), plan or Plan()
    _claim(folder, plan)
    data, held_out = folder / "data", folder / "held-out"
    walks = {
        data: (plan.episodes, plan.steps),
        held_out: (plan.held_out_episodes, plan.held_out_steps),
    }
    walker: dict[str, Any] = {"size": plan.size, "step": plan.step}
    for seed, (path, (episodes, steps)) in enumerate(walks.items()):
        if _missing(path / MANIFEST, f"Recording {episodes} episodes of {plan.world} in {path}"):
            record(plan.world, path, episodes=episodes, steps=steps, seed=seed, **walker)
    clones = [folder / method for method in plan.methods]
    for method, path in zip(plan.methods, clones, strict=True):
        if _missing(path / FILE_NAME, f"Training {method} in {path}"):
            train(data, path, method=method, preset=plan.preset, size=plan.size)
    # The pictures show the first held-out episode, however it goes.
    for picture, steps in ((folder / FILM, plan.film_steps), (folder / STRIP, plan.strip_steps)):
        if _missing(picture, f"Drawing {picture}"):
            rollout(clones, held_out, picture, steps=steps)
    progress.say(f"Evaluating for {folder / REPORT}")
    return evaluate(
        clones, held_out, out=folder, windows=plan.windows, probe_frames=plan.probe_frames
    )


def _claim(folder: Path, plan: Plan) -> None:
    """The plan's file marks a folder as the demo's own, and as made with these settings."""
    file, text = folder / PLAN_FILE, json.dumps(asdict(plan), indent=1).encode()
    if not file.is_file():
        refuse_existing(folder)
        with atomic(file) as scratch:
            scratch.write_bytes(text)
    elif file.read_bytes() != text:
        raise InputError(
            folder, "it holds a demo with other settings", "Choose another --out, or remove it."
        )


def _missing(path: Path, work: str) -> bool:
    missing = not path.exists()
    progress.say(work if missing else f"{work}: kept from an earlier run")
    return missing
