"""Open-loop rollouts against the truth, a few steps at a time so that any length fits memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from worldclone import progress
from worldclone.clone import Clone, CloneState
from worldclone.data.episode import Actions, Floats, Frames
from worldclone.data.frames import resize
from worldclone.data.protocol import frame_errors
from worldclone.scoring import metrics
from worldclone.scoring.heldout import HeldOut, Window
from worldclone.scoring.pictures import ssim

BATCH_WINDOWS = 50
CHUNK_STEPS = 16
SHOWN_STEPS = 64
MAX_SEED = 2**32 - 1


@dataclass
class Rollout:
    """What a clone made of one window."""

    errors: list[float] = field(default_factory=list)
    ssim: list[float] = field(default_factory=list)
    confidence: float | None = None
    shown: list[Floats] = field(default_factory=list)
    """The latents at `shown_steps`: pictures show the very rollout that was measured."""


def shown_steps(steps: int, count: int = SHOWN_STEPS) -> list[int]:
    """Evenly spread indices into a rollout, with the first and the last."""
    return np.linspace(0, steps - 1, min(steps, count)).round().astype(int).tolist()


def starts(
    clone: Clone,
    held: HeldOut,
    windows: Sequence[Window],
    context: int,
    seed: int,
    batch_windows: int = BATCH_WINDOWS,
) -> Iterator[CloneState]:
    """The state at the end of each window's context, a batch at a time."""
    for first in range(0, len(windows), batch_windows):
        batch = windows[first : first + batch_windows]
        yield clone.start(*held.clips(batch, context, clone.info.size), seed + first)


def roll_out(
    clone: Clone,
    held: HeldOut,
    windows: Sequence[Window],
    context: int,
    states: Iterable[CloneState],
    advance: Callable[[float], None] = lambda steps: None,
    *,
    plans: Iterable[Actions] | None = None,
    stop_above: float = np.inf,
    with_ssim: bool = False,
) -> list[Rollout]:
    """Run each window from `starts` to its end, or until its running error passes `stop_above`.

    `plans` replace the windows' own actions.
    """
    plans = (held.future_actions(w, context) for w in windows) if plans is None else plans
    rollouts = [Rollout() for _ in windows]
    waiting = zip(windows, plans, rollouts, strict=True)
    for state in states:
        live, done = list(islice(waiting, len(state))), 0
        if state.confidence is not None:
            for (_, _, rollout), sure in zip(live, state.confidence.tolist(), strict=True):
                rollout.confidence = sure
        state = state.bare()
        while live:
            count = min(CHUNK_STEPS, min(window.steps for window, _, _ in live) - done)
            actions = np.stack([plan[done : done + count] for _, plan, _ in live])
            latents, state = clone.run(state, actions)
            frames = resize(clone.decode(latents), held.size)
            going = []
            for row, (window, _, rollout) in enumerate(live):
                true = held.frames(window.episode, window.start + context + done, count)
                rollout.errors += frame_errors(frames[row], true).tolist()
                rollout.ssim += ssim(frames[row], true).tolist() if with_ssim else []
                shown = [s - done for s in shown_steps(window.steps) if done <= s < done + count]
                rollout.shown += list(latents[row, shown])
                lost = metrics.faithful_steps(np.array(rollout.errors), stop_above) < done + count
                advance(window.steps - done if lost else count)
                if not lost and done + count < window.steps:
                    going.append(row)
            done += count
            if 0 < len(going) < len(live):
                state = state[going]
            live = [live[row] for row in going]
    return rollouts


def faithful_horizon(
    task: str, clone: Clone, held: HeldOut, windows: Sequence[Window], context: int, seed: int
) -> dict[str, Any]:
    """Roll long windows out until they are lost. `task` names the progress bar."""
    lengths, states = [w.steps for w in windows], starts(clone, held, windows, context, seed)
    with progress.task(task, sum(lengths)) as advance:
        runs = roll_out(clone, held, windows, context, states, advance, stop_above=held.threshold)
    steps = [metrics.faithful_steps(np.array(run.errors), held.threshold) for run in runs]
    return metrics.faithful_horizon(steps, lengths)


def trivial_scores(
    held: HeldOut, windows: Sequence[Window], context: int, score: Callable[[Any, Frames], Floats]
) -> dict[str, Floats]:
    """(windows, steps) for the two predictors that know nothing of actions."""
    mean, last = [], []
    for window in windows:
        frames = held.frames(window.episode, window.start + context - 1, window.steps + 1)
        mean.append(score(held.mean_frame, frames[1:]))
        last.append(score(frames[0], frames[1:]))
    return {"mean_frame": np.array(mean), "last_frame": np.array(last)}
