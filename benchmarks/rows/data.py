"""Making data and reading it."""

import subprocess
import sys
from collections import deque
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import worldclone
from rows.row import GROWTH, Given, Prepare, Row, Targets, Work, repeated

STEPS = 250
"""Of every episode here, whose frames have 64×64 pixels."""
EPISODES = 16
"""In a small input. The larger one repeats them, which costs a reader as much as new ones."""
LAYOUTS = ("uint8", "compressed", "float32")


def make_walks(folder: Path) -> None:
    from worldclone.data.writer import write_recording

    small = worldclone.record("maze9", folder / str(EPISODES), episodes=EPISODES, steps=STEPS)
    many = EPISODES * GROWTH
    write_recording(folder / str(many), islice(cycle(list(small)), many), small.source)


def make_files(folder: Path) -> None:
    import numpy as np

    (walk,) = worldclone.record("maze9", folder / "walk", episodes=1, steps=STEPS)
    floats = np.float32(walk.frames / 255).transpose(0, 3, 1, 2).copy()
    np.savez(folder / "uint8.npz", frames=walk.frames, actions=walk.actions)
    np.savez_compressed(folder / "compressed.npz", frames=walk.frames, actions=walk.actions)
    np.savez(folder / "float32.npz", frames=floats, actions=walk.actions)


def make_maze(folder: Path) -> None:
    """For training: enough of a small maze that a survey of it holds."""
    for episodes in (40, 40 * GROWTH):
        worldclone.record("maze3", folder / str(episodes), episodes=episodes, steps=100, size=32)


INPUTS = {"walks": make_walks, "files": make_files, "maze": make_maze}


def helping(given: Given) -> Prepare:
    command = [sys.executable, "-m", "worldclone", "--help"]
    return repeated(partial(subprocess.run, command, check=True, capture_output=True))


def recording(world: str, given: Given) -> Prepare:
    def prepare(episodes: int) -> Work:
        run = partial(worldclone.record, world, given.new_folder(), episodes=episodes, steps=STEPS)
        return Work(run, episodes * (STEPS + 1))

    return prepare


def importing(layout: str, given: Given) -> Prepare:
    def prepare(episodes: int) -> Work:
        source = Path(given.new_folder())
        for index in range(episodes):
            (source / f"{index}.npz").hardlink_to(given.inputs / f"files/{layout}.npz")
        run = partial(worldclone.import_data, source, given.new_folder())
        return Work(run, episodes * (STEPS + 1))

    return prepare


def on_walks(what: str, given: Given) -> Prepare:
    def prepare(episodes: int) -> Work:
        path = given.inputs / f"walks/{episodes}"
        calls = {
            "open": lambda: worldclone.Recording(path),
            "read": lambda: deque(worldclone.Recording(path), maxlen=0),
            "inspect": lambda: worldclone.inspect(path),
        }
        return Work(calls[what], episodes * (STEPS + 1))

    return prepare


IMPORT_TARGETS = Targets(least_rate=5000, most_mb=1000)
ROWS = [
    Row("--help", helping, 1, "starts", ["Python"]),
    *(
        Row(f"record {world}", partial(recording, world), small, "frames", ["Memory Maze"], targets)
        for world, small, targets in (
            ("maze9", EPISODES, Targets({"Memory Maze": 100})),
            ("village", 4, Targets(least_rate=2000)),
        )
    ),
    *(
        Row(
            f"import {layout}",
            partial(importing, layout),
            EPISODES,
            "frames",
            [f"copying {layout}"],
            IMPORT_TARGETS,
            needs="files",
        )
        for layout in LAYOUTS
    ),
    *(
        Row(name, partial(on_walks, what), EPISODES, "frames", ["h5py"], needs="walks")
        for name, what in (
            ("Recording, opened", "open"),
            ("Recording, read", "read"),
            ("inspect data", "inspect"),
        )
    ),
]
