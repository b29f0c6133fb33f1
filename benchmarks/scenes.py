"""Clones of furnished scenes: fidelity, depth, and drawing speed beside Mesa. Prints JSON lines.

python benchmarks/scenes.py WORK furnished house.glb [--size 128] [--policy wander] [--only speed]
"""

import argparse
import json
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cases import Case, scene_case

import worldclone
from worldclone.data.protocol import CONTEXT
from worldclone.worlds import rebuild_world

LOOKING = "forward,left,right,look-up,look-down"
VIEWS_APART = 250  # frames
SIZES = (64, 256)
REPEATS = 3


def located(case: Case, clone: worldclone.Clone) -> tuple[worldclone.CloneState, np.ndarray]:
    """Held-out views as the clone finds them, and their true poses."""
    ends = [
        (e, t)
        for e in worldclone.Recording(case.data("test"))
        for t in range(CONTEXT, len(e), VIEWS_APART)
    ]
    frames = np.stack([episode.frames[t - CONTEXT : t] for episode, t in ends])
    actions = np.stack([episode.actions[t - CONTEXT : t - 1] for episode, t in ends])
    return clone.start(frames, actions), np.stack([episode.poses[t - 1] for episode, t in ends])


def fidelity(case: Case, path: Path) -> dict[str, Any]:
    row, clone = case.measure(path), worldclone.load(path)
    return row | {
        "share": row["rollout_mse"]["mean"] / row["mean_frame_mse"],
        "grade": clone.info.notes["grade"],
        "file_mb": round((path / "clone.safetensors").stat().st_size / 1e6, 1),
    }


def horizon(case: Case, path: Path) -> dict[str, Any]:
    return {"horizon": case.horizon(path, "long")}


def depth(case: Case, path: Path) -> dict[str, Any]:
    """The median relative error, after one scale factor, of the pixels that are not sky."""
    clone = worldclone.load(path)
    state, poses = located(case, clone)
    with closing(rebuild_world(clone.info.source)) as world:
        true = world.depth(poses)
    ratios = (clone.depth(state) / true)[np.isfinite(true)]
    return {"depth_error": float(np.median(np.abs(ratios / np.median(ratios) - 1)))}


def speed(case: Case, path: Path) -> dict[str, Any]:
    """CPU milliseconds a frame, of the clone and of Mesa, on one thread each and the same views."""
    torch.set_num_threads(1)
    clone, row = worldclone.load(path, "cpu"), {}
    state, poses = located(case, clone)
    for size in SIZES:
        with closing(rebuild_world(clone.info.source | {"size": [size, size]})) as world:
            sides = {
                "clone": (partial(clone.decode, size=size), state),
                "mesa": (world.render, poses),
            }
            for name, batch in (("single", 1), ("batch", len(poses))):
                times = [
                    [_drawing_ms(*side, batch) for side in sides.values()] for _ in range(REPEATS)
                ]
                row[f"{name}_{size}_ms"] = dict(zip(sides, np.min(times, 0).round(2), strict=True))
    return row


def _drawing_ms(draw: Callable[[Any], Any], views: Any, batch: int) -> float:
    pieces = [views[first : first + batch] for first in range(0, len(views), batch)]
    start = time.process_time()
    for piece in pieces:
        draw(piece)
    return 1000 * (time.process_time() - start) / len(views)


MEASURES = {each.__name__: each for each in (fidelity, horizon, depth, speed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("work", type=Path, help="a folder for recordings and clones")
    parser.add_argument("scenes", nargs="+", help="mesh files, or worlds such as furnished")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--size", type=int)
    parser.add_argument("--map-seed", type=int)
    parser.add_argument("--policy")
    parser.add_argument("--physics", action="store_true")
    parser.add_argument("--looking", dest="moves", action="store_const", const=LOOKING)
    options = vars(parser.parse_args())
    work, scenes, method, only = map(options.pop, ("work", "scenes", "method", "only"))
    for scene in scenes:
        case = scene_case(work, scene, **options)
        path = case.clone(method)
        for name in only:
            print(json.dumps({"run": case.name} | MEASURES[name](case, path)), flush=True)


if __name__ == "__main__":
    main()
