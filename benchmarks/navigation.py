"""`observe`, confidence and the web file, for a clone whose source can be started. Prints JSON.

python benchmarks/navigation.py CLONE [observe] [confidence] [web]
"""

import argparse
import json
import shutil
import time
from base64 import b64decode
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import roc_auc_score

import worldclone
from worldclone.apps.real import source_world
from worldclone.data.protocol import CONTEXT, HORIZON
from worldclone.simulation.axes import Axes

TRACKED_STEPS, MOVES, MOVED_STEPS, ROLLOUTS, WEB_STEPS = 1000, 20, 30, 100, 100
FOUND = 0.5
"""In steps from the true position."""
PLAY = """async (bindings) => {
  const { call } = await import("./connection.js");
  const [frames, start] = [[], performance.now()];
  for (const binding of bindings) frames.push((await call("step", { binding })).frames[0]);
  return [frames, (performance.now() - start) / 1000];
}"""


def walks(clone, count, steps, seed):
    world, rng = source_world(clone, trust=True), np.random.default_rng(seed)
    return [world.episode(rng, steps, "explore") for _ in range(count)]


def begin(clone, walk):
    return clone.start(walk.frames[None, :CONTEXT], walk.actions[None, : CONTEXT - 1])


def follow(clone, state, walk, first):
    """The latents from frame `first` on, the CPU time of each `observe`, and the last state."""
    latents, seconds = [], []
    for action, frame in zip(walk.actions[first - 1 :], walk.frames[first:], strict=True):
        state, start = clone.step(state, [action]), time.process_time()
        state = clone.observe(state, frame[None])
        seconds.append(time.process_time() - start)
        latents.append(state.latent[0])
    return np.array(latents), np.array(seconds), state


def gaps(axes, latents, poses):
    return np.linalg.norm(axes.poses(latents)[..., :2] - poses[..., :2], axis=-1) / axes.scale


def observe(clone):
    [walk] = walks(clone, 1, CONTEXT - 1 + TRACKED_STEPS, seed=1001)
    latents, seconds, state = follow(clone, begin(clone, walk), walk, CONTEXT)
    axes = Axes.fit(latents, walk.poses[CONTEXT:])
    errors, waits = gaps(axes, latents, walk.poses[CONTEXT:]), []
    for other in walks(clone, MOVES, MOVED_STEPS, seed=1002):
        latents, _, state = follow(clone, state, other, 1)
        lost = np.flatnonzero(gaps(axes, latents, other.poses[1:]) > FOUND)
        waits.append(int(lost.max(initial=-1)) + 2)
    return {
        "cpu_ms": {"median": 1e3 * np.median(seconds), "mean": 1e3 * seconds.mean()},
        "error_steps": {"median": np.median(errors), "worst": errors.max()},
        "share_within_a_tenth": (errors <= 0.1).mean(),
        "frames_until_found": sorted(waits),
    }


def confidence(clone):
    """Whether it tells the rollouts that end at the true place from the others."""
    tests = walks(clone, ROLLOUTS, CONTEXT - 1 + HORIZON, seed=1003)
    starts = worldclone.CloneState.join([begin(clone, walk) for walk in tests])
    poses = np.stack([walk.poses for walk in tests])
    _, ends = clone.run(starts, np.stack([walk.actions[CONTEXT - 1 :] for walk in tests]))
    right = gaps(Axes.fit(starts.latent, poses[:, CONTEXT - 1]), ends.latent, poses[:, -1]) < FOUND
    states = {"start": starts, "end": ends} if 0 < right.mean() < 1 else {}
    return {
        "share_right": right.mean(),
        "mean_confidence": float(ends.confidence.mean()),
        "auc": {name: roc_auc_score(right, state.confidence) for name, state in states.items()},
    }


def web(clone):
    from playwright.sync_api import sync_playwright

    bindings = np.random.default_rng(0).integers(len(clone.info.actions), size=WEB_STEPS)
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        worldclone.export(clone, file := Path(folder, "clone.html"), format="web")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(file.as_uri())
        page.wait_for_selector("#pad button", timeout=300_000)
        encoded, seconds = page.evaluate(PLAY, bindings.tolist())
        megabytes = file.stat().st_size / 1e6
    ours = clone.decode(
        clone.run(clone.spawn(64)[0], np.array(clone.info.actions)[bindings][None])[0]
    )
    theirs = np.frombuffer(b"".join(map(b64decode, encoded)), np.uint8).reshape(ours.shape)
    error = np.square(theirs - ours.astype(float)).mean()
    return {
        "frames_per_second": WEB_STEPS / seconds,
        "psnr": 10 * np.log10(255**2 / max(error, 1e-6)),
        "megabytes": megabytes,
    }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (observe, confidence, web)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("clone")
    parser.add_argument("parts", nargs="*", default=list(parts))
    options = parser.parse_args()
    for name in options.parts:
        print(name, json.dumps(parts[name](worldclone.load(options.clone, "cpu"))), flush=True)
