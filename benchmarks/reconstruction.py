"""GRWM's reconstruction error beside that of PCA with as many numbers.

    python benchmarks/reconstruction.py DATA OUT [--config FILE]

Trains the autoencoder of `fast` into OUT, on all but the last eleventh of the episodes, and prints
both errors on that eleventh as JSON.
"""

import argparse
import json
import tomllib
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA

import worldclone

PCA_STRIDE = 3
"""Frames. Neighbours add little to a covariance."""
# A clone needs dynamics, but nothing here uses them.
BRIEF_DYNAMICS = {"diffusion": {"schedule": {"steps": 2}}}


def rows(frames: list[np.ndarray]) -> np.ndarray:
    """Clips of uint8 frames → one row in [-1, 1] for each frame."""
    joined = np.concatenate(frames)
    return joined.reshape(len(joined), -1).astype(np.float32) / 127.5 - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="frames of at most 64×64")
    parser.add_argument("out", type=Path)
    parser.add_argument("--config", type=Path, help="training settings")
    options = parser.parse_args()
    config = tomllib.loads(options.config.read_text("utf-8")) if options.config else {}

    episodes = list(worldclone.Recording(options.data))
    cut = len(episodes) * 10 // 11
    seen, unseen = episodes[:cut], episodes[cut:]
    recipe = {"method": "grwm", "dynamics": "df", "config": config | BRIEF_DYNAMICS}
    clone = worldclone.train(seen, options.out, check=False, holdout=0, **recipe)
    latents = [clone.encode(walk.frames[None], walk.actions[None])[0] for walk in unseen]
    pca = PCA(latents[0].shape[1], svd_solver="randomized", random_state=0)
    pca.fit(rows([walk.frames[::PCA_STRIDE] for walk in seen]))

    truth = rows([walk.frames for walk in unseen])
    drawn = {
        "grwm": rows([clone.decode(own) for own in latents]),
        "pca": pca.inverse_transform(pca.transform(truth)),
    }
    print(json.dumps({name: float(np.square(own - truth).mean()) for name, own in drawn.items()}))


if __name__ == "__main__":
    main()
