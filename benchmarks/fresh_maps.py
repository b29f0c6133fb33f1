"""Whether the survey holds on ten maps with other steps, turns and actions, and how the time of
pose discovery grows with the data. Prints JSON lines.

    python benchmarks/fresh_maps.py WORK [--preset fast] [maps] [scaling]
"""

import argparse
import json
import time
from pathlib import Path

import torch
from cases import Case

import worldclone
from worldclone.survey.config import SurveyConfig
from worldclone.survey.initialization.initializer import Initializer
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.pose.frames import read_frames

# The step in cells, the turn in degrees, and the actions in order.
MAPS = [
    (0.20, 11.0, "left,forward,right"),
    (0.31, 27.0, "right,left,forward"),
    (0.17, 19.0, "noop,right,forward,left"),
    (0.40, 35.0, "backward,left,right,forward"),
    (0.22, 13.5, "strafe-left,forward,right,strafe-right,left"),
    (0.28, 21.0, "noop,forward,left,right,forward-left,forward-right"),
    (0.35, 31.0, "forward,left"),
    (0.15, 16.0, "right,forward,left"),
    (0.26, 41.0, "left,right,backward,forward,noop"),
    (0.24, 25.0, "forward-right,strafe-left,left,noop,forward,backward,right,forward-left"),
]
FIRST_MAP_SEED = 100


def maps(work: Path, preset: str) -> None:
    for seed, (step, turn, moves) in enumerate(MAPS, FIRST_MAP_SEED):
        options = {"size": 32, "map_seed": seed, "step": step, "turn": turn, "moves": moves}
        path = Case(work, f"fresh-{seed}", "maze9", options).clone("survey", preset=preset)
        notes = worldclone.load(path).info.notes
        found = max(abs(motion["turn_degrees"]) for motion in notes["survey"]["motions"])
        row = {key: notes["survey"][key] for key in ("holds", "explained", "placed")}
        print(json.dumps(options | row | {"found_turn": found} | notes["held_out"]), flush=True)


def scaling(work: Path) -> None:
    seconds = {}
    for episodes in (80, 80, 800):  # the first run compiles
        options = {"size": 32, "map_seed": FIRST_MAP_SEED, "episodes": episodes}
        data = worldclone.Recording(Case(work, f"scale-{episodes}", "maze9", options).data("train"))
        cache = read_frames(TrainingSet(data, data.size), 10**6, SurveyConfig())
        torch.manual_seed(0)
        start = time.process_time()
        Initializer(cache, SurveyConfig()).with_fixed_steps()
        seconds[episodes * 250] = round(time.process_time() - start, 1)
    small, large = seconds.values()
    print(json.dumps({"cpu_seconds_by_frames": seconds, "ratio": round(large / small, 1)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for recordings and clones")
    parser.add_argument("parts", nargs="*", default=["maps", "scaling"])
    parser.add_argument("--preset", default="fast")
    arguments = parser.parse_args()
    if "maps" in arguments.parts:
        maps(arguments.work, arguments.preset)
    if "scaling" in arguments.parts:
        scaling(arguments.work)


if __name__ == "__main__":
    main()
