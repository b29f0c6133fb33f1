"""Recording, training and evaluating for the benchmarks. Finished work is kept and reused."""

import json
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from timing import peak_mb

import worldclone

# Episodes, steps, seed and policy of each recording of a world.
SPLITS = {
    "train": (400, 250, 0, "explore"),
    "test": (30, 250, 1, "explore"),
    "long": (12, 3000, 2, "explore"),
    "bump": (16, 1000, 3, "random"),
}


@dataclass(frozen=True)
class Case:
    """One map of one world, under the folder `work`."""

    work: Path
    name: str
    world: str
    options: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    """What differs for the training split."""

    def data(self, split: str) -> Path:
        path = self.work / "data" / f"{self.name}-{split}"
        if not path.exists():
            walks = dict(zip(("episodes", "steps", "seed", "policy"), SPLITS[split], strict=True))
            own = self.training if split == "train" else {}
            worldclone.record(self.world, path, **walks | self.options | own)
        return path

    def clone(self, method: str, dynamics: str | None = None, **options: Any) -> Path:
        """Trained in a process of its own, whose time and peak memory go to `cost.json`."""
        path = self.work / "runs" / "-".join(filter(None, (self.name, method, dynamics)))
        if not (path / "clone.safetensors").exists():
            options |= {"method": method, "dynamics": dynamics}
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                cost = pool.submit(_train, self.data("train"), path, options).result()
            (path / "cost.json").write_text(json.dumps(cost))
        return path

    def measure(self, clone: Path, probe_frames: int = 0) -> dict[str, Any]:
        """The protocol's figures on the test split."""
        results = self._evaluate(clone, "test", long_rollouts=0, probe_frames=probe_frames)
        own, cost = results["clones"][0], clone / "cost.json"
        return {
            "method": own["method"],
            "rollout_mse": {key: own["rollout_mse"][key] for key in ("mean", "median", "interval")},
            "mean_frame_mse": results["baselines"]["mean_frame"]["mean"],
            "probe_mse": own["probe_mse"],
            "position_error": own["position_error"],
            "cost": json.loads(cost.read_text()) if cost.exists() else None,
        }

    def horizon(self, clone: Path, split: str) -> dict[str, Any]:
        options = {"windows": 12, "long_rollouts": SPLITS[split][0], "probe_frames": 0}
        return self._evaluate(clone, split, **options)["clones"][0]["faithful_horizon"]

    def _evaluate(self, clone: Path, split: str, **options: Any) -> dict[str, Any]:
        kept = clone / f"{split}{'-long' if options['long_rollouts'] else ''}.json"
        if not kept.exists():
            kept.write_text(json.dumps(worldclone.evaluate(clone, self.data(split), **options)))
        return json.loads(kept.read_text())


def scene_case(work: Path, scene: str, **options: Any) -> Case:
    """A mesh file's path, or a world such as `furnished`, with any options of `record`."""
    path = Path(scene)
    words = [f"{key}={value}" for key, value in sorted(options.items())]
    world = f"mesh:{path.absolute()}" if path.suffix else scene
    return Case(work, "-".join([path.stem.replace(":", "-"), *words]), world, options)


def _train(data: Path, out: Path, options: dict[str, Any]) -> dict[str, float]:
    start = time.perf_counter()
    worldclone.train(data, out, **options)
    return {
        "seconds": round(time.perf_counter() - start),
        "cpu_seconds": round(time.process_time()),
        "peak_gb": round(peak_mb() / 1000, 2),
    }
