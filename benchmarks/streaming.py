"""Peak memory of training on data that outgrow it, and the time that goes to getting batches.

    worldclone record maze9 data/big --episodes 5000 --steps 600 --size 32
    python benchmarks/streaming.py data/big [METHOD ...]

Each method runs in a fresh process, with the sizes of `fast` and fewer steps. Prints JSON lines.
The pose methods read their sample before they train, so only their memory is measured.
"""

import argparse
import json
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from timing import peak_mb

METHODS = ("vae", "grwm", "survey", "oracle")
TARGET_GB, TARGET_WAITING = 4, 0.1
FEW_STEPS = {
    "autoencoder": {"schedule": {"steps": 120}},
    "direct": {"schedule": {"steps": 25}},
    "survey": {"textured": {"growth": 1.0, "schedule": {"steps": 50}}},
}


def measure(data: Path, method: str) -> dict[str, Any]:
    import worldclone
    from worldclone.training.data.sampler import Clips

    draw = Clips.draw
    draws: dict[int, list[tuple[float, float]]] = {}

    def timed(clips: Clips, *shape: int) -> Any:
        start = time.perf_counter()
        batch = draw(clips, *shape)
        # Frames have three more axes than a batch of clips, and latents one.
        draws.setdefault(batch.values.ndim, []).append((start, time.perf_counter()))
        return batch

    Clips.draw = timed
    start = time.perf_counter()
    with TemporaryDirectory() as out:
        worldclone.train(data, out, method=method, config=FEW_STEPS)
    peak = peak_mb() / 1000
    result = {"method": method, "seconds": round(time.perf_counter() - start)}
    result |= {"core_seconds": round(time.process_time()), "peak_gb": round(peak, 2)}
    met = peak <= TARGET_GB
    for stage, (first, *later) in zip(("autoencoder", "dynamics"), draws.values(), strict=False):
        share = sum(stop - start for start, stop in later) / (later[-1][1] - first[1])
        result[stage] = {"filling_s": round(first[1] - first[0], 1), "waiting": round(share, 3)}
        met &= share <= TARGET_WAITING
    return result | {"met": met}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("methods", nargs="*", default=METHODS, metavar="METHOD")
    options = parser.parse_args()
    for method in options.methods:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(json.dumps(pool.submit(measure, options.data, method).result()), flush=True)


if __name__ == "__main__":
    main()
