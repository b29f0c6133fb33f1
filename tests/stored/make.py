"""Store small files in today's formats: `python tests/stored/make.py tests/stored/VERSION`.

Run it once for each new format version, and never again for an old one.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import worldclone
from worldclone.data.writer import write_recording

SMALL = {
    "backbone": {"width": 16, "hidden": 16, "layers": 1},
    "survey": {
        "views": 600,
        "shape": {
            "max_walls": 32,
            "code_lengths": [128],
            "textures": [{"channels": 3, "length": 192, "height": 8}],
            "ground_cells": [12, 24],
            "veil_cells": 12,
        },
    },
}
# Walls that get one step of training lose to voxels.
NONE = {"rounds": 1, "schedule": {"steps": 1}}
VOXELS = {
    "flat": NONE,
    "textured": NONE,
    "voxels": {"above": 0.01, "coarsest": 16, "voxels": 30_000},
}
CLONES = {
    "survey": ("survey", "motion"),
    "momentum": ("oracle", "motion"),
    "voxels": ("oracle", "motion"),
    "grwm": ("grwm", "direct"),
    "vae": ("vae", "df"),
}

out = Path(sys.argv[1])
options = {"size": 12, "step": 0.4, "turn": 23.0}
episode = worldclone.record("maze3", out / "recording", episodes=2, steps=20, seed=1, **options)[0]
expected = {"frames": episode.frames, "actions": episode.actions, "poses": episode.poses}
with tempfile.TemporaryDirectory() as scratch:
    data = worldclone.record("maze3", f"{scratch}/data", episodes=24, steps=150, **options)
    # Steps that vary are all it takes for the oracle to choose the parts for momentum.
    rng = np.random.default_rng(0)
    shaken = (replace(e, poses=e.poses + rng.normal(0, 0.01, e.poses.shape)) for e in data)
    shaken = write_recording(f"{scratch}/shaken", shaken)
    for name, (method, dynamics) in CLONES.items():
        config = SMALL | {"survey": SMALL["survey"] | (VOXELS if name == "voxels" else {})}
        settings = {"method": method, "dynamics": dynamics, "preset": "tiny", "config": config}
        clone = worldclone.train(
            shaken if name == "momentum" else data, f"{scratch}/{name}", **settings
        )
        clone.save(out / f"{name}.safetensors")
        expected[name] = clone.rollout(episode.frames[None, :15], episode.actions[None])
np.savez_compressed(out / "expected.npz", **expected)
