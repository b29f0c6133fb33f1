"""Clones of furnished scenes, and how fast Mesa draws the true ones. Prints JSON lines.

python benchmarks/scenes.py WORK furnished house.glb [--size 128] [--policy wander] [--mesa]
"""

import argparse
import json
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from cases import Case, scene_case

from worldclone.worlds import make_world

LOOKING = "forward,left,right,look-up,look-down"
PROBE_FRAMES = 1500
DRAWN = 200  # frames, from poses that are spread evenly over the floor


def mesa_ms(case: Case) -> float:
    """CPU time for a frame."""
    options = {key: value for key, value in case.options.items() if key != "policy"}
    with closing(make_world(case.world, **options)) as world:
        rng = np.random.default_rng(0)
        poses = np.array([world.floor.random_pose(rng) for _ in range(DRAWN)])
        world.render(poses[:20])  # compiles the shaders
        start = time.process_time()
        world.render(poses)
        return round(1000 * (time.process_time() - start) / DRAWN, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("work", type=Path, help="a folder for recordings and clones")
    parser.add_argument("scenes", nargs="+", help="mesh files, or worlds such as furnished")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--mesa", action="store_true", default=False, help="only time the drawing")
    parser.add_argument("--size", type=int)
    parser.add_argument("--map-seed", type=int)
    parser.add_argument("--policy")
    parser.add_argument("--physics", action="store_true")
    parser.add_argument("--looking", dest="moves", action="store_const", const=LOOKING)
    options = vars(parser.parse_args())
    work, scenes, method, mesa = map(options.pop, ("work", "scenes", "method", "mesa"))
    for scene in scenes:
        case = scene_case(work, scene, **options)
        if mesa:
            row = {"mesa_ms": mesa_ms(case)}
        else:
            clone = case.clone(method)
            row = case.measure(clone, PROBE_FRAMES)
            row["share"] = row["rollout_mse"]["mean"] / row["mean_frame_mse"]
            row["horizon"] = case.horizon(clone, "long")
        print(json.dumps({"run": case.name} | row), flush=True)


if __name__ == "__main__":
    main()
