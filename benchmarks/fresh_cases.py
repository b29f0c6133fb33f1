"""Cases that nobody tuned on, each drawn from its seed: the world, its map, speeds, inertia, delay,
the order of the actions, and an explorer or a random walker. Prints JSON lines.

    python benchmarks/fresh_cases.py WORK FIRST_SEED COUNT [--preset fast] [--size 32] [--list]

Seeds under 1000 are for tuning. Report others, and run each once.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

from cases import Case

WORLDS = ("furnished", "memory-maze-9", "doom-my-way-home", "furnished", "memory-maze-9")
EXTRA_MOVES = ("noop", "backward", "forward-left", "forward-right")
FIRST_MAP_SEED = 1000


def draw(seed: int) -> tuple[str, dict[str, Any]]:
    """The world, and the options of `record`. Any ten seeds in a row hold each pair of a world and
    a walker."""
    rng, world = random.Random(seed), WORLDS[seed % len(WORLDS)]
    moves = ["forward", "left", "right", *rng.sample(EXTRA_MOVES, rng.randint(0, 2))]
    rng.shuffle(moves)
    options = {"physics": True, "policy": ("explore", "wander")[seed % 2], "moves": ",".join(moves)}
    if world != "doom-my-way-home":
        options["map_seed"] = FIRST_MAP_SEED + seed
    if world == "furnished":
        options |= {
            "step": round(rng.uniform(0.15, 0.35), 3),
            "turn": round(rng.uniform(8, 25), 1),
            "inertia": round(rng.uniform(0.2, 0.75), 2),
            "delay": rng.randint(0, 3),
        }
        if rng.random() < 0.7:
            del options["moves"]  # so it is driven by continuous commands
    return world, options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for recordings and clones")
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--list", action="store_true", help="only print the cases")
    arguments = parser.parse_args()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        world, options = draw(seed)
        row: dict[str, Any] = {"seed": seed, "world": world} | options
        if not arguments.list:
            name = f"fresh-case-{seed}-{arguments.size}"
            case = Case(arguments.work, name, world, options | {"size": arguments.size})
            for method in ("auto", "grwm"):
                row[method] = case.measure(case.clone(method, preset=arguments.preset))
            means = (row[method]["rollout_mse"]["mean"] for method in ("auto", "grwm"))
            row["over_grwm"] = round(next(means) / next(means), 3)
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
