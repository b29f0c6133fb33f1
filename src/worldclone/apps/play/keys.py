"""Which key takes which action, from what training found the actions to do."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from worldclone.clone import CloneInfo
from worldclone.data.episode import Floats
from worldclone.worlds.moves import MOVES

# Below these, what an action does to the picture is noise.
LEAST_SLIDE_PIXELS, LEAST_ZOOM, LEAST_CHANGE = 1.0, 0.15, 1.0
WORST_FIT = 0.65
"""Between what an action does and a move, where the strongest turn or step counts as 1."""


class Binding(NamedTuple):
    action: Any
    name: str
    move: str | None
    """The move that it resembles, which the page has keys for. Others get the digits."""


def bind(info: CloneInfo) -> list[Binding]:
    """One for each action, in order. Continuous actions get both ends of each of their parts."""
    effects = {name: np.array(values) for name, values in info.action_effects.items()}
    if info.action_shape:
        bounds = np.array(info.action_bounds)
        rest = np.zeros(len(bounds)).clip(*bounds.T)
        ends = [
            np.where(np.arange(len(rest)) == k, end, rest) for (k, _), end in np.ndenumerate(bounds)
        ]
        vectors = np.unique([rest, *ends], axis=0)
        effects = {name: (vectors - rest) @ values for name, values in effects.items()}
        effects["change"] = (vectors != rest).any(1).astype(float)
        actions = vectors.tolist()
        names = [", ".join(f"{part:.3g}" for part in vector) for vector in actions]
    else:
        actions, named = info.actions, dict(enumerate(info.action_names))
        names = [named.get(action, f"action {action}") for action in actions]

    motions = info.notes.get(info.method, {}).get("motions")
    deeds = _from_motions(motions) if motions else _from_pictures(effects, len(actions))
    misfit = np.linalg.norm(deeds[:, None, :3] - np.array(list(MOVES.values())), axis=2)
    misfit[:, list(MOVES).index("noop")] += 4 * deeds[:, 3]
    pairs = zip(*linear_sum_assignment(misfit.clip(max=WORST_FIT)), strict=True)
    moves = {row: list(MOVES)[column] for row, column in pairs if misfit[row, column] < WORST_FIT}
    return [Binding(action, names[row], moves.get(row)) for row, action in enumerate(actions)]


def _from_motions(motions: list[dict[str, float]]) -> Floats:
    """(A, 4): ahead, aside and turn as in a `Move`, and how much happens at all."""
    table = np.array([[m["ahead"], m["left"], m["turn_degrees"]] for m in motions])
    table[:, 2] /= max(1, np.abs(table[:, 2]).max())
    # A short step is still a step.
    table = np.sign(table) * (np.abs(table) > 0.1) * (np.abs(table) + 1) / 2
    table[:, 1] *= table[:, 2] == 0  # a step that turns also goes a little aside
    return np.column_stack([table, np.abs(table).max(1)])


def _from_pictures(effects: dict[str, Floats], count: int) -> Floats:
    """As `_from_motions`. A step aside cannot be told from a small turn here."""
    if not effects:
        return np.tile([0.0, 0, 0, 1], (count, 1))
    floors = {"zoom": LEAST_ZOOM, "slide": LEAST_SLIDE_PIXELS, "change": LEAST_CHANGE}
    zoom, slide, change = (effects[k] / max(np.abs(effects[k]).max(), v) for k, v in floors.items())
    return np.column_stack([zoom, np.zeros(count), slide, change])
