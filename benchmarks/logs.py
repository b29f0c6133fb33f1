"""Clones of a robot's log, measured on episodes that they never saw. Prints JSON lines.

    python benchmarks/logs.py WORK LOG [--others CLONE...]

Of a log of few episodes, the end of the longest is held out. `--others` were trained on WORK/train.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import worldclone
from worldclone.data.gathering import excerpts
from worldclone.data.writer import write_recording

SIDE = 64
ONE_IN = 6
FEWEST_EPISODES = 3


def split(log: worldclone.Recording, work: Path) -> None:
    spans = [(index, 0, len(actions)) for index, actions in enumerate(log.actions)]
    if len(spans) >= FEWEST_EPISODES:
        test = spans[1::ONE_IN]
        train = [span for span in spans if span not in test]
    else:
        index, _, steps = longest = max(spans, key=lambda span: span[2])
        cut = steps - steps // ONE_IN
        train = [(index, 0, cut) if span == longest else span for span in spans]
        test = [(index, cut, steps)]
    for name, part in (("train", train), ("test", test)):
        # Or `evaluate` would take the two ends of one episode for copies of each other.
        write_recording(work / name, (replace(e, origins=()) for e in excerpts(log, part)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for this log's recordings and clone")
    parser.add_argument("log", type=Path)
    parser.add_argument("--others", nargs="*", type=Path, default=[])
    options = parser.parse_args()
    work = options.work
    if not (work / "test").exists():
        split(worldclone.import_data(options.log, work / "all", size=SIDE), work)
    if not (work / "survey/clone.safetensors").exists():
        start = time.process_time()
        worldclone.train(work / "train", work / "survey", method="survey")
        print(json.dumps({"cpu_seconds": round(time.process_time() - start)}))
    results = worldclone.evaluate(
        [work / "survey", *options.others],
        work / "test",
        out=work / "report",
        windows=100,
        long_rollouts=0,
        probe_frames=1000,
        train_data=work / "train",
    )
    for name, row in results["baselines"].items():
        print(json.dumps({"name": name} | {key: (row or {}).get(key) for key in ("mean", "ssim")}))
    for row in results["clones"]:
        figures = {key: row["rollout_mse"][key] for key in ("mean", "median", "interval")}
        print(json.dumps(figures | {key: row[key] for key in ("name", "ssim", "position_error")}))


if __name__ == "__main__":
    main()
