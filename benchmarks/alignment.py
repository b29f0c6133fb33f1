"""Does the alignment check catch every shift, and never a good recording? Prints JSON.

python benchmarks/alignment.py [RECORDING...]

Without recordings it records every world in WALKS. Exits with 1 on a miss or a false alarm.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import worldclone
from worldclone.data.checks.alignment import check_alignment
from worldclone.data.checks.report import check_recording
from worldclone.data.checks.sample import Clip, draw_sample

ALL_MOVES = "forward,left,right,noop,backward,strafe-left,strafe-right,forward-left,forward-right"
WALKS = [
    *((name, {}) for name in ("maze3", "maze9", "village", "doom-my-way-home")),
    *((name, {}) for name in ("memory-maze-9", "miniworld-maze-s3", "miniworld-three-rooms")),
    ("maze9", {"policy": "random"}),
    ("maze9", {"moves": ALL_MOVES}),
    ("maze9", {"moves": "forward,left"}),
    ("maze9", {"turn": 90, "step": 1}),
    ("maze9", {"turn": 3, "step": 0.05}),
    ("memory-maze-9", {"physics": True}),
    ("memory-maze-9", {"physics": True, "policy": "random"}),
]
SLICE_STEPS = (60, 120, 200)


def spoiled(clip: Clip, shift: int) -> Clip:
    """The clip as it would be if `import --shift` were needed to repair it."""
    if shift > 0:
        return Clip(clip.frames[:-shift], clip.actions[shift:])
    return Clip(clip.frames[-shift:], clip.actions[: len(clip.actions) + shift])


def measure(recording: worldclone.Recording) -> dict:
    start = time.process_time()
    verdicts = {name: found.verdict for name, found in check_recording(recording).items()}
    seconds = time.process_time() - start
    clips = draw_sample(recording)
    shifts = {s: check_alignment([spoiled(c, s) for c in clips]).shift for s in (-1, 0, 1)}
    # A false alarm is likeliest on little data, so the start of every clip is tried alone.
    slices = Counter(
        check_alignment([Clip(clip.frames[: steps + 1], clip.actions[:steps])]).verdict
        for clip in clips
        for steps in SLICE_STEPS
    )
    return {
        "verdicts": verdicts,
        "cpu_seconds": round(seconds, 2),
        "misses": sum(shifts[shift] != shift for shift in (-1, 1)),
        "false_alarms": bool(shifts[0]) + slices["no"],
        "short_slices": slices,
    }


def main() -> None:
    results = {path: measure(worldclone.Recording(path)) for path in sys.argv[1:]}
    for world, options in [] if results else WALKS:
        with tempfile.TemporaryDirectory() as folder:
            recording = worldclone.record(world, Path(folder), episodes=16, steps=200, **options)
            results[f"{world} {options or ''}".strip()] = measure(recording)
    totals = {key: sum(r[key] for r in results.values()) for key in ("misses", "false_alarms")}
    print(json.dumps(totals | {"recordings": results}, indent=1))
    sys.exit(any(totals.values()))


if __name__ == "__main__":
    main()
