"""Speed and peak memory of `worldclone import` on 64×64 `.npz` episodes. Prints JSON.

python benchmarks/importing.py [EPISODES]

The time includes the command's start and the writing to disk. Each case runs at a quarter of the
size too, which shows whether memory grows with the data. Exits with 1 if a target is missed.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import worldclone

STEPS = 1000
TARGET_FRAMES_PER_S, TARGET_MB = 5000, 1000
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024
# Started by a small process, since a child's peak memory counts that of its parent at the fork.
LAUNCHER = """
import json, resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([used.ru_utime + used.ru_stime, used.ru_maxrss]))
"""


def measure(example: Path, episodes: int) -> dict:
    with tempfile.TemporaryDirectory(dir=example.parent) as folder:
        source = Path(folder, "source")
        source.mkdir()
        for index in range(episodes):
            (source / f"{index}.npz").hardlink_to(example)
        command = [sys.executable, "-m", "worldclone", "import", source, Path(folder, "out")]
        start = time.perf_counter()
        cpu_s, peak = json.loads(
            subprocess.check_output([sys.executable, "-c", LAUNCHER, *command])
        )
        wall_s, frames = time.perf_counter() - start, episodes * (STEPS + 1)
    return {
        "frames": frames,
        "frames_per_s": round(frames / wall_s),
        "frames_per_cpu_s": round(frames / cpu_s),
        "peak_mb": round(peak * MAXRSS_BYTES / 1e6),
    }


def main() -> None:
    episodes, results = int(sys.argv[1]) if sys.argv[1:] else 200, {}
    with tempfile.TemporaryDirectory() as folder:
        (walk,) = worldclone.record("maze9", Path(folder, "walk"), episodes=1, steps=STEPS)
        cases = {
            "uint8": (np.savez, walk.frames),
            "uint8, compressed": (np.savez_compressed, walk.frames),
            "float32, channels first": (
                np.savez,
                np.float32(walk.frames / 255).transpose(0, 3, 1, 2),
            ),
        }
        for index, (name, (save, frames)) in enumerate(cases.items()):
            save(example := Path(folder, f"{index}.npz"), frames=frames, actions=walk.actions)
            results[name] = [measure(example, count) for count in (episodes // 4, episodes)]
    met = all(
        large["frames_per_s"] >= TARGET_FRAMES_PER_S and large["peak_mb"] <= TARGET_MB
        for _, large in results.values()
    )
    print(json.dumps({"targets_met": met, "cases": results}, indent=1))
    sys.exit(not met)


if __name__ == "__main__":
    main()
