"""Rollout error, probes, horizons and training cost of every method. Prints JSON lines.

    python benchmarks/fidelity.py WORK [WORLD:METHOD[:DYNAMICS] ...]

Everything takes about three hours on two cores.
"""

import argparse
import json
from pathlib import Path

from cases import Case

# The survey needs only enough for its position error, and its encoder is slow.
PROBE_FRAMES = {"vae": 20_000, "grwm": 20_000, "survey": 1500, "auto": 3000, "oracle": 0}
# MiniWorld's step is small, so it takes a longer episode to pass from room to room.
LONGER = {"episodes": 200, "steps": 500}
WORLDS = {
    "mm9-m1": ("memory-maze-9", {"size": 32, "map_seed": 1}),
    "maze9-m1": ("maze9", {"map_seed": 1}),
    "maze3-m1": ("maze3", {"map_seed": 1}),
    "maze-s3-m2": ("miniworld-maze-s3", {"map_seed": 2}, LONGER),
    "three-rooms-m2": ("miniworld-three-rooms", {"map_seed": 2}, LONGER),
    "physics-m1": ("memory-maze-9", {"size": 32, "map_seed": 1, "physics": True}),
    "doom": ("doom-my-way-home", {"size": 32}),
}
MOMENTUM = ("physics-m1", "doom")
RUNS = [
    *(f"mm9-m1:{run}" for run in ("survey", "oracle", "vae:df", "grwm:df")),
    *(f"{world}:{method}" for world in ("maze9-m1", "maze3-m1") for method in ("survey", "grwm")),
    "maze-s3-m2:survey",
    "three-rooms-m2:survey",
    *(f"{world}:{m}" for world in MOMENTUM for m in ("auto", "oracle", "grwm")),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for recordings and clones")
    parser.add_argument("runs", nargs="*", default=RUNS)
    arguments = parser.parse_args()
    for run in arguments.runs:
        name, method, *dynamics = run.split(":")
        case = Case(arguments.work, name, *WORLDS[name])
        clone = case.clone(method, *dynamics)
        row = case.measure(clone, PROBE_FRAMES[method])
        if method == "survey" and name in ("mm9-m1", "maze9-m1"):
            row["horizons"] = {split: case.horizon(clone, split) for split in ("long", "bump")}
        if name in MOMENTUM:
            row["horizons"] = {"test": case.horizon(clone, "test")}
        print(json.dumps({"run": run} | row), flush=True)


if __name__ == "__main__":
    main()
