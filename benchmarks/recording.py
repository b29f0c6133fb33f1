"""Recording to disk at 64×64: `village`, and `maze9` against Memory Maze's `step`. Prints JSON."""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from joblib import cpu_count

from worldclone.worlds.record import record

TARGET_RATIO = 100
VILLAGE_TARGET = 2000  # frames a second on two cores
SIZE = 64  # pixels, which is also Memory Maze's default
WARM_UP_STEPS = 10


def recording_rate(world: str, episodes: int) -> float:
    """Frames a second through `record`, from starting the world to the data being on disk."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        recording = record(world, folder, episodes=episodes, size=SIZE)
        for path in Path(folder).iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        frames = sum(len(actions) + 1 for actions in recording.actions)
        return frames / (time.perf_counter() - start)


def memory_maze_rate(steps: int) -> float:
    """Frames a second of the untouched package, leaving out its start and its `reset`."""
    from memory_maze import tasks

    env = tasks.memory_maze_9x9(seed=0, image_only_obs=True)
    env.reset()
    actions = np.random.default_rng(0).integers(1, 4, WARM_UP_STEPS + steps)
    for action in actions[:WARM_UP_STEPS]:
        env.step(action)
    start = time.perf_counter()
    for action in actions[WARM_UP_STEPS:]:
        env.step(action)
    seconds = time.perf_counter() - start
    env.physics.free()
    return steps / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=400)
    parser.add_argument("--baseline-steps", type=int, default=300)
    parser.add_argument("--also", nargs="*", default=[], metavar="WORLD", help="time these too")
    options = parser.parse_args()

    recording_rate("maze9", 1)  # compiles the renderer
    worlds = ["maze9", "village", *options.also]
    rates = {world: recording_rate(world, options.episodes) for world in worlds}
    baseline = memory_maze_rate(options.baseline_steps)
    ratio = rates["maze9"] / baseline
    result = {
        "cores": cpu_count(),
        "recording_frames_per_s": {world: round(rate) for world, rate in rates.items()},
        "memory_maze_step_frames_per_s": round(baseline, 1),
        "ratio": round(ratio, 1),
        "target_ratio": TARGET_RATIO,
        "village_target_frames_per_s": VILLAGE_TARGET,
        "met": ratio >= TARGET_RATIO and rates["village"] >= VILLAGE_TARGET,
    }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
