"""What the rows are compared with. Each is timed in the same run, after a call that warms it up."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from timing import median_seconds

from rows.clones import HORIZON
from rows.data import EPISODES, LAYOUTS, STEPS
from rows.row import GROWTH

MEMORY_MAZE_STEPS = 25


class Baseline(NamedTuple):
    rate: Callable[[Path], float]
    """Is given the folder of the inputs."""
    meaning: str


def python(inputs: Path) -> float:
    return 1 / median_seconds(partial(subprocess.run, [sys.executable, "-c", ""]))


def memory_maze(inputs: Path) -> float:
    os.environ.setdefault("MUJOCO_GL", "egl" if sys.platform == "linux" else "glfw")
    import numpy as np
    from memory_maze import tasks

    env = tasks.memory_maze_9x9(seed=0, image_only_obs=True)
    env.reset()
    actions = np.random.default_rng(0).integers(1, 4, MEMORY_MAZE_STEPS)
    seconds = median_seconds(lambda: [env.step(action) for action in actions])
    env.physics.free()
    return len(actions) / seconds


def copying(layout: str, inputs: Path) -> float:
    import numpy as np

    def copy() -> None:
        with TemporaryDirectory() as folder, Path(folder, "copy").open("wb") as file:
            for _ in range(EPISODES):
                with np.load(inputs / f"files/{layout}.npz") as arrays:
                    frames = arrays["frames"]
                file.write(np.uint8(frames * 255) if layout == "float32" else frames)
            file.flush()
            os.fsync(file.fileno())

    return EPISODES * (STEPS + 1) / median_seconds(copy)


def reading(inputs: Path) -> float:
    import h5py

    def read() -> None:
        for path in (inputs / f"walks/{EPISODES * GROWTH}").glob("*.h5"):
            with h5py.File(path) as shard:
                for group in shard.values():
                    for dataset in group.values():
                        dataset[()]

    return EPISODES * GROWTH * (STEPS + 1) / median_seconds(read)


@cache
def model(work: str, inputs: Path) -> float:
    return getattr(import_module("reference"), f"{work}_rate")()


def one_walk(inputs: Path) -> float:
    return model("rollout", inputs) / HORIZON


BASELINES = {
    "Python": Baseline(python, "Starts of an interpreter that does nothing"),
    "Memory Maze": Baseline(memory_maze, "Steps of the package's own 9×9 maze at 64×64"),
    **{
        f"copying {layout}": Baseline(
            partial(copying, layout), "Frames through `np.load` to a file of bytes"
        )
        for layout in LAYOUTS
    },
    "h5py": Baseline(reading, "Frames read from the shards, with no check"),
    "one walk": Baseline(one_walk, "Rollouts of the reference model: the least to plan with"),
    **{
        work: Baseline(partial(model, work), meaning)
        for work, meaning in {
            "rollout": f"Frames of the reference model's rollout of {HORIZON} steps",
            "training": "Frames that the reference autoencoder trains on",
            "sampling": "Steps of the reference sampler, without drawing",
            "encoding": "Frames that the reference autoencoder encodes",
            "decoding": "Frames that the reference autoencoder decodes",
            "saving": "Times that the reference model is saved with safetensors",
            "loading": "Times that the reference model is built and loaded",
            "exporting": "Times that the reference backbone and decoder are exported to ONNX",
        }.items()
    },
}
