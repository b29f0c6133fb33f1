"""The speed of the player, the environments and the planner, against their targets. Prints JSON.

The timing takes under a minute for two clones. `--trials` adds the planner's success rate in each
clone's real world, which takes minutes.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from threading import Thread
from typing import Any

import gymnasium
import numpy as np
import reference
import torch
from playwright.sync_api import Browser, sync_playwright

import worldclone
from worldclone.apps.play.game import Game
from worldclone.apps.play.server import Server

REFERENCE_TARGET, MEMORY_MAZE_TARGET = 100, 25  # ratios
VECTOR_TARGET, UNDRAWN_TARGET = 3000, 1_000_000  # steps a second
KEY_TARGET_MS, PLAN_TARGET_S = 30, 1
REACHED_TARGETS = {0: 0.9, 32: 0.98}  # by the steps between plans
COPIES, STEPS, ROLLOUT_STEPS, KEY_PRESSES, PLANS = 256, 200, 1000, 30, 5
UNDRAWN_POSES = 8192

# From the key's own time stamp to the frame's pixels on the canvas.
STOPWATCH = """() => {
    window.waits = [];
    let pressed;
    addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
    new MutationObserver(() => waits.push(performance.now() - pressed))
        .observe(document.getElementById("step"), { childList: true });
}"""


def at_least(value: float, target: float) -> dict[str, Any]:
    return {"value": round(value, 3), "at_least": target, "met": value >= target}


def at_most(value: float, target: float) -> dict[str, Any]:
    return {"value": round(value, 3), "at_most": target, "met": value <= target}


def once(work: Callable[[], object]) -> float:
    """The seconds of one call, for work that is long and already warm."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def memory_maze_rate() -> float:
    """Steps a second of the package's own 9×9 environment at 64×64, with its physics."""
    os.environ.setdefault("MUJOCO_GL", "egl" if sys.platform == "linux" else "glfw")
    from memory_maze import tasks

    env = tasks.memory_maze_9x9(seed=0)
    env.reset()
    actions = np.random.default_rng(0).integers(1, 4, 20)
    seconds = reference.median_seconds(lambda: [env.step(action) for action in actions])
    env.close()
    return len(actions) / seconds


def step_rate(env: Any, steps: int) -> float:
    """Calls of `step` a second, with random actions."""
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    return steps / reference.median_seconds(lambda: [env.step(action)[1] for action in actions])


def key_press_ms(clone: worldclone.Clone, browser: Browser) -> float:
    """The median, for the clone alone in headless Chromium."""
    server = Server(Game({"clone": clone}))
    Thread(target=server.run, daemon=True).start()
    page = browser.new_page()
    page.goto(server.url)
    page.wait_for_selector("#pad button")
    page.evaluate(STOPWATCH)
    for count in range(1, KEY_PRESSES + 1):
        page.keyboard.press("ArrowUp" if count % 3 else "ArrowLeft")
        page.locator("#step").get_by_text(str(count), exact=True).wait_for()
    waits = page.evaluate("waits")
    page.close()
    server.stop()
    return statistics.median(waits)


def speeds(
    clone: worldclone.Clone, baselines: dict[str, float], browser: Browser
) -> dict[str, Any]:
    rng, seconds = np.random.default_rng(0), reference.median_seconds
    between = rng.choice(clone.info.actions, (PLANS + 1, reference.CONTEXT))
    frames = clone.decode(clone.run(clone.spawn(PLANS + 1), between)[0])
    actions = np.append(between[:1, 1:], rng.choice(clone.info.actions, (1, ROLLOUT_STEPS)), 1)
    clone.start(frames[:1], between[:1, 1:])
    rollout = ROLLOUT_STEPS / once(lambda: clone.rollout(frames[:1], actions))
    single = step_rate(gymnasium.make("worldclone:Clone-v0", path=clone), STEPS)
    vector = COPIES * step_rate(gymnasium.make_vec("worldclone:Clone-v0", COPIES, path=clone), 3)
    mapped = clone.info.dynamics == "motion"
    crowd = clone.spawn(UNDRAWN_POSES if mapped else COPIES)
    moves = rng.choice(clone.info.actions, (len(crowd), 10))
    undrawn = moves.size / seconds(lambda: clone.run(crowd, moves))

    def plan(row: int) -> float:
        start = worldclone.Episode(frames[row], between[row, 1:])
        return once(lambda: worldclone.plan(clone, start, frames[row + 1, -1]))

    return {
        "clone": repr(clone),
        "key_press_ms": at_most(key_press_ms(clone, browser), KEY_TARGET_MS),
        "env_steps_per_s": round(single),
        "env_to_reference": at_least(single / baselines["reference"], REFERENCE_TARGET),
        "env_to_memory_maze": at_least(single / baselines["memory_maze"], MEMORY_MAZE_TARGET),
        "rollout_frames_per_s": round(rollout),
        "rollout_to_reference": at_least(rollout / baselines["reference"], REFERENCE_TARGET),
        "vector_frames_per_s": at_least(round(vector), VECTOR_TARGET),
        "undrawn_steps_per_s": at_least(round(undrawn), UNDRAWN_TARGET),
        "plan_s": at_most(
            statistics.median(map(plan, range(PLANS if mapped else 1))), PLAN_TARGET_S
        ),
    }


def reached(clone: worldclone.Clone, trials: int) -> dict[str, Any]:
    return {
        f"reached_replan_{replan}_goal_frames_{frames}": at_least(
            worldclone.navigate(clone, trials=trials, replan=replan, goal_frames=frames)["reached"],
            target,
        )
        for frames in (1, reference.CONTEXT)
        for replan, target in REACHED_TARGETS.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", nargs="+", type=Path, help="with discrete actions")
    parser.add_argument("--trials", type=int, default=0, help="goals to reach in the real world")
    options = parser.parse_args()

    clones = {str(path): worldclone.load(path, "cpu") for path in options.clones}
    baselines = {"reference": reference.rollout_rate(), "memory_maze": memory_maze_rate()}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        rows = {name: speeds(clone, baselines, browser) for name, clone in clones.items()}
    if options.trials:
        rows = {name: row | reached(clones[name], options.trials) for name, row in rows.items()}
    rates = {f"{name}_frames_per_s": round(rate, 1) for name, rate in baselines.items()}
    print(json.dumps({"threads": torch.get_num_threads(), **rates, "clones": rows}, indent=1))


if __name__ == "__main__":
    main()
