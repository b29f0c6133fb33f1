"""Open-loop rollouts against the truth, a few steps at a time so that any length fits memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from worldclone.clone import Clone
from worldclone.data.episode import Actions, Floats
from worldclone.data.frames import resize
from worldclone.data.protocol import frame_errors
from worldclone.evaluation.heldout import HeldOut, Window
from worldclone.evaluation.metrics import faithful_steps

BATCH_WINDOWS = 50
CHUNK_STEPS = 16
SHOWN_STEPS = 64
MAX_SEED = 2**32 - 1


@dataclass
class Rollout:
    """What a clone made of one window."""

    errors: list[float] = field(default_factory=list)
    confidence: float | None = None
    shown: list[Floats] = field(default_factory=list)
    """The latents at `shown_steps`: pictures show the very rollout that was measured."""


def shown_steps(steps: int, count: int = SHOWN_STEPS) -> list[int]:
    """Evenly spread indices into a rollout, with the first and the last."""
    return np.linspace(0, steps - 1, min(steps, count)).round().astype(int).tolist()


def roll_out(
    clone: Clone,
    held: HeldOut,
    windows: Sequence[Window],
    context: int,
    seed: int,
    advance: Callable[[float], None],
    stop_above: float = np.inf,
) -> list[Rollout]:
    """Run each window to its end, or until its running error has passed `stop_above`."""
    rollouts = [Rollout() for _ in windows]
    for first in range(0, len(windows), BATCH_WINDOWS):
        batch = slice(first, first + BATCH_WINDOWS)
        state = clone.start(*held.clips(windows[batch], context, clone.info.size), seed + first)
        if state.confidence is not None:
            for rollout, sure in zip(rollouts[batch], state.confidence.tolist(), strict=True):
                rollout.confidence = sure
        live = list(zip(windows[batch], rollouts[batch], strict=True))
        done = 0
        while live:
            count = min(CHUNK_STEPS, min(window.steps for window, _ in live) - done)
            actions = [_actions(held, window, context + done, count) for window, _ in live]
            latents, state = clone.run(state, np.stack(actions))
            frames = resize(clone.decode(latents), held.size)
            going = []
            for row, (window, rollout) in enumerate(live):
                true = held.frames(window.episode, window.start + context + done, count)
                rollout.errors += frame_errors(frames[row], true).tolist()
                shown = [s - done for s in shown_steps(window.steps) if done <= s < done + count]
                rollout.shown += list(latents[row, shown])
                lost = faithful_steps(np.array(rollout.errors), stop_above) < done + count
                advance(window.steps - done if lost else count)
                if not lost and done + count < window.steps:
                    going.append(row)
            done += count
            if 0 < len(going) < len(live):
                state = state[going]
            live = [live[row] for row in going]
    return rollouts


def trivial_errors(held: HeldOut, windows: Sequence[Window], context: int) -> dict[str, Floats]:
    """(windows, steps) for the two predictors that know nothing of actions."""
    mean, last = [], []
    for window in windows:
        frames = held.frames(window.episode, window.start + context - 1, window.steps + 1)
        mean.append(frame_errors(held.mean_frame, frames[1:]))
        last.append(frame_errors(frames[0], frames[1:]))
    return {"mean_frame": np.array(mean), "last_frame": np.array(last)}


def _actions(held: HeldOut, window: Window, frame: int, count: int) -> Actions:
    """Those that lead into `count` frames of the window, beginning with `frame`."""
    first = window.start + frame - 1
    return held.actions[window.episode][first : first + count]
