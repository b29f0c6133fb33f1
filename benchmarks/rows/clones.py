"""Using a clone."""

import shutil
from functools import partial
from itertools import cycle
from pathlib import Path
from threading import Thread
from typing import Any

import worldclone
from rows.row import Given, Prepare, Row, Targets, Work, repeated

CONTEXT, HORIZON = 15, 48
COPIES = 256
CROWD = {"motion": 8192}
"""Walkers that run without drawing, where a state is small enough for more than `COPIES`."""
ENV, WORLD = "worldclone:Clone-v0", "worldclone:World-v0"

# From the key's own time stamp to the frame's pixels on the canvas.
STOPWATCH = """() => {
    window.waits = [];
    let pressed;
    addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
    new MutationObserver(() => waits.push(performance.now() - pressed))
        .observe(document.getElementById("step"), { childList: true });
}"""


def describe(path: Path) -> tuple[str, str]:
    """A clone's name in the table, and its dynamics."""
    info = worldclone.load(path, "cpu").info
    kind = info.method if info.dynamics == "motion" else f"{info.method}, {info.dynamics}"
    return f"{kind}, {info.size[0]}×{info.size[1]}", info.dynamics


def _actions(clone: Any, *shape: int) -> Any:
    import numpy as np

    return np.random.default_rng(0).choice(clone.info.actions, shape)


def _clips(clone: Any, given: Given, count: int, length: int = CONTEXT) -> tuple[Any, Any]:
    """True frames (count, length, H, W, 3), and the actions between them."""
    import numpy as np

    from worldclone.data.frames import resize

    data = worldclone.Recording(given.data)
    walks = [data[index % len(data)] for index in range(count)]
    frames = resize(np.stack([walk.frames[:length] for walk in walks]), clone.info.size)
    return frames, np.stack([walk.actions[: length - 1] for walk in walks])


def loading(given: Given) -> Prepare:
    def first_frame() -> None:
        clone = worldclone.load(given.clone, "cpu")
        clone.decode(clone.step(clone.spawn(), clone.info.actions[:1]))

    return repeated(first_frame)


def saving(clone: Any, given: Given) -> Prepare:
    return repeated(lambda: clone.save(Path(given.new_folder(), "clone.safetensors")))


def inspecting(given: Given) -> Prepare:
    return repeated(partial(worldclone.inspect, given.clone))


def encoding(call: str, clone: Any, given: Given) -> Prepare:
    return lambda clips: Work(
        partial(getattr(clone, call), *_clips(clone, given, clips)), clips * CONTEXT
    )


def rolling_out(clone: Any, given: Given) -> Prepare:
    import numpy as np

    frames, between = _clips(clone, given, 1)

    def prepare(steps: int) -> Work:
        actions = np.append(between, _actions(clone, 1, steps), 1)
        return Work(partial(clone.rollout, frames, actions), steps)

    return prepare


def rolling_out_windows(clone: Any, given: Given) -> Prepare:
    """One after another, so that the encoder has its share of the time."""
    frames, actions = _clips(clone, given, 1, CONTEXT + HORIZON)
    return repeated(partial(clone.rollout, frames[:, :CONTEXT], actions), HORIZON)


def running(clone: Any, given: Given) -> Prepare:
    walkers = CROWD.get(clone.info.dynamics, COPIES)

    def prepare(steps: int) -> Work:
        run = partial(clone.run, clone.spawn(walkers), _actions(clone, walkers, steps))
        return Work(run, walkers * steps)

    return prepare


def spawning(clone: Any, given: Given) -> Prepare:
    """Then one step, for as many walkers."""
    return lambda walkers: Work(
        lambda: clone.step(clone.spawn(walkers), _actions(clone, walkers)), walkers
    )


def decoding(clone: Any, given: Given) -> Prepare:
    return lambda frames: Work(partial(clone.decode, clone.spawn(frames)), frames)


def stepping(name: str, copies: int, clone: Any, given: Given) -> Prepare:
    import gymnasium

    make = partial(gymnasium.make_vec, num_envs=copies) if copies > 1 else gymnasium.make
    env = make(name, path=clone)
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = cycle([env.action_space.sample() for _ in range(1000 // copies + 10)])
    return repeated(lambda: env.step(next(actions)), copies)


def evaluating(clone: Any, given: Given) -> Prepare:
    """The protocol with its report, scaled down. The probe gets fewer frames than its share."""

    def prepare(windows: int) -> Work:
        amounts = {"windows": windows, "long_rollouts": windows // 10, "probe_frames": 15 * windows}
        run = partial(worldclone.evaluate, clone, given.data, out=given.new_folder(), **amounts)
        return Work(run, windows * HORIZON)

    return prepare


def filming(ending: str, clone: Any, given: Given) -> Prepare:
    def prepare(steps: int) -> Work:
        out = Path(given.new_folder(), f"walk.{ending}")
        return Work(partial(worldclone.rollout, clone, given.data, out, steps=steps), steps)

    return prepare


def planning(clone: Any, given: Given) -> Prepare:
    """From a walk to a picture. Without a map the search costs by the step, so there it grows."""
    frames, actions = _clips(clone, given, 11)

    def plan(row: int, **options: int) -> None:
        start = worldclone.Episode(frames[row], actions[row])
        worldclone.plan(clone, start, frames[row + 1, -1], **options)

    if clone.info.dynamics == "motion":
        return lambda plans: Work(lambda: [plan(row) for row in range(plans)], plans)
    return lambda tenths: Work(partial(plan, 0, max_steps=20 * tenths), 1)


def navigating(clone: Any, given: Given) -> Prepare:
    steps = {} if clone.info.dynamics == "motion" else {"max_steps": 20}
    return lambda trials: Work(partial(worldclone.navigate, clone, trials=trials, **steps), trials)


def exporting(clone: Any, given: Given) -> Prepare:
    return lambda starts: Work(
        partial(worldclone.export, clone, given.new_folder(), starts=starts), 1
    )


def playing(clone: Any, given: Given) -> Prepare:
    """The clone alone, in headless Chromium."""
    from playwright.sync_api import sync_playwright

    from worldclone.apps.play.game import Game
    from worldclone.apps.play.server import Server

    def press(keys: int) -> float:
        server = Server(Game({"clone": clone}))
        Thread(target=server.run, daemon=True).start()
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(server.url)
            page.wait_for_selector("#pad button")
            page.evaluate(STOPWATCH)
            for count in range(1, keys + 1):
                page.keyboard.press("ArrowUp" if count % 3 else "ArrowLeft")
                page.locator("#step").get_by_text(str(count), exact=True).wait_for()
            waits_ms = page.evaluate("waits")
        server.stop()
        return sum(waits_ms) / 1000

    return lambda keys: Work(partial(press, keys), keys, times_itself=True)


def _row(name: str, setup: Any, *rest: Any, each: Any = None, **options: Any) -> Row:
    """A row whose `setup` gets the loaded clone. A main row has targets for `each` dynamics."""

    def loaded(given: Given) -> Prepare:
        return setup(worldclone.load(given.clone, "cpu"), given)

    return Row(name, loaded, *rest, by_dynamics=each or {}, clones=2 if each else 1, **options)


def _survey(**targets: Any) -> dict[str, Targets]:
    return {"motion": Targets(**targets)}


_data_row = partial(_row, needs_data=True)
ROLLOUT = ["rollout"]
ROWS = [
    Row("load and draw", loading, 1, "loads", ["loading"], Targets(most_first_s=3), clones=2),
    Row("inspect clone", inspecting, 1, "calls", ["loading"], clones=1),
    _row("clone.save", saving, 1, "files", ["saving"]),
    _data_row("clone.encode", partial(encoding, "encode"), 1, "frames", ["encoding"]),
    _data_row("clone.start", partial(encoding, "start"), 1, "frames", ["encoding"]),
    _row("clone.spawn and step", spawning, 1000, "walkers", ["sampling"]),
    _row("clone.run", running, 2, "steps", ["sampling"], each=_survey(least_rate=1e6)),
    _row("clone.decode", decoding, 200, "frames", ["decoding"]),
    _data_row(
        "clone.rollout, one long", rolling_out, 100, "frames", ROLLOUT,
        each=_survey(ratios={"rollout": 100}),
    ),
    _data_row(
        "clone.rollout, 48 steps each", rolling_out_windows, 1, "frames", ROLLOUT,
        each={"df": Targets({"rollout": 25}), "direct": Targets({"rollout": 100})},
    ),
    _row(
        "Clone-v0, one", partial(stepping, ENV, 1), 50, "steps", ["rollout", "Memory Maze"],
        each=_survey(ratios={"rollout": 100, "Memory Maze": 25}),
    ),
    _row(
        f"Clone-v0, {COPIES} at once", partial(stepping, ENV, COPIES), 1, "steps", ROLLOUT,
        each=_survey(least_rate=3000),
    ),
    _row("World-v0", partial(stepping, WORLD, 1), 50, "steps", ["Memory Maze"]),
    _data_row("evaluate", evaluating, 2, "frames of windows", ROLLOUT, slow=True),
    _data_row("rollout to .gif", partial(filming, "gif"), 20, "frames", ROLLOUT),
    _data_row("rollout to .mp4", partial(filming, "mp4"), 20, "frames", ROLLOUT),
    _data_row("plan", planning, 1, "plans", ["one walk"], each=_survey(most_ms=1000), slow=True),
    _row("navigate", navigating, 1, "trials", ["one walk"], slow=True),
    _row("play", playing, 3, "key presses", ROLLOUT, each=_survey(most_ms=30), slow=True),
    _row("export", exporting, 64, "export", ["exporting"], fixed=True),
]  # fmt: skip
