"""Searching a clone's states. Any clone can be searched; poses allow a complete search."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt, map_coordinates
from scipy.spatial.distance import cdist

from worldclone.clone import Clone, CloneState
from worldclone.data.episode import Actions, Floats, Frames
from worldclone.models.commands import LAGS

Indices = NDArray[np.int64]

# For poses, in steps and radians.
CELL = 0.5
HEADING_BINS = 64
NOTICEABLE = 0.03
"""A difference between two latents."""
SPEEDS = (0.1, 0.35, 0.6)
"""A walker with momentum is in a new state at each of these, though it has not left its cell."""
ARRIVED = 0.6
WALL_MARGIN = 0.5
"""Nearer to a wall, a small error in the start or the map could decide whether a step is taken."""
NEARBY = 2.0
"""How much farther than the nearest free ground a roomier place may lie."""
WALL_COST = 12
"""Of a step that ends at a wall, in steps."""

# For other latents.
BEAM = 48
SAME_STATE = 0.4
"""A share of the usual change in a step."""
JUDGED = 384
"""The states that are drawn and compared with the goal picture."""
VECTOR_CHOICES = 8


class Tree:
    """The states that a search has kept, numbered from the start at 0."""

    def __init__(self, clone: Clone, start: CloneState) -> None:
        self.clone, self.choices = clone, choices_of(clone)
        self.latents = [start.latent]
        self._parents, self._taken, self._count = [np.zeros(1, int)], [np.zeros(1, int)], 1

    def children(self, states: CloneState) -> CloneState:
        """Row i × choices + k is state i after choice k."""
        rows, taken = np.divmod(np.arange(len(states) * len(self.choices)), len(self.choices))
        return self.clone.step(states[rows], self.choices[taken])

    def keep(self, nodes: Indices, latents: Floats, rows: Indices) -> Indices:
        """Add some `rows` of the children of `nodes` → their numbers."""
        self.latents.append(latents[rows])
        self._parents.append(nodes[rows // len(self.choices)])
        self._taken.append(rows % len(self.choices))
        self._count += len(rows)
        return np.arange(self._count - len(rows), self._count)

    def way_to(self, node: int) -> Actions:
        parents, taken, way = np.concatenate(self._parents), np.concatenate(self._taken), []
        while node:
            way.append(taken[node])
            node = parents[node]
        return self.choices[np.array(way[::-1], int)]


def choices_of(clone: Clone) -> Actions:
    """Every action; of continuous ones, some from the training walks that lie far apart."""
    if not clone.info.action_shape:
        return np.array(clone.info.actions)
    assert clone.starts is not None
    seen = clone.starts.actions.flatten(0, 1).numpy()
    scaled = seen / (seen.std(0) + 1e-9)
    chosen = [0]
    for _ in range(VECTOR_CHOICES):
        chosen.append(int(cdist(scaled, scaled[chosen]).min(1).argmax()))
    return np.unique(seen[chosen[1:]], axis=0)


class Place(NamedTuple):
    """A goal on a pose clone's map, in steps."""

    position: Floats
    facing: Floats | None = None
    """The cosine and sine of the heading, if it matters."""

    def gaps(self, latents: Floats) -> Floats:
        """(N, 4) → (N,). A radian counts as two steps."""
        gaps = np.square(latents[:, :2] - self.position).sum(1)
        if self.facing is not None:
            gaps = gaps + 4 * np.square(latents[:, 2:4] - self.facing).sum(1)
        return np.sqrt(gaps)


class MapSearch:
    """Dijkstra's search over poses, one to a cell and heading, for a clone that has a chart."""

    def __init__(self, clone: Clone, chart: Any) -> None:
        self.clone, self.chart = clone, chart
        self.clearance = distance_transform_edt(chart.free) * chart.cell
        self.cells = np.ceil(np.array(chart.free.shape[::-1]) * chart.cell / CELL).astype(int)

    def __call__(self, start: CloneState, goal: Place, max_steps: int) -> Actions:
        """The cheapest way to the goal; if there is none, to where it is nearest."""
        start = start.bare()
        tree = Tree(self.clone, start)
        bins, delay = HEADING_BINS, self._delay(start, tree.choices)

        def keys_of(states: CloneState) -> Indices:
            """By where the actions so far will have led, once they all act."""
            any_action = tree.choices[np.zeros((len(states), delay), int)]
            return self._keys(self.clone.run(states, any_action)[1] if delay else states, bins)

        if "velocity" not in start.tensors:
            bins = self._heading_bins(start.latent, tree.children(start).latent)
        seen = np.zeros((len(SPEEDS) + 1, *self.cells, bins), bool)
        seen.flat[keys_of(start)] = True
        # The open states, with the cost and the length of the way to each.
        states, (nodes, costs, lengths) = start, np.zeros((3, 1), int)
        while len(nodes):
            due = costs == costs.min()
            current = states[due]
            gaps = goal.gaps(current.latent)
            if gaps.min() < ARRIVED:
                return tree.way_to(nodes[due][gaps.argmin()])
            children = tree.children(current)
            latents, before = children.latent, current.latent.repeat(len(tree.choices), 0)
            length = lengths[due].repeat(len(tree.choices)) + 1
            risks = self._risks(latents) * (latents[:, :2] != before[:, :2]).any(1)
            safest_first = np.argsort(risks, kind="stable")
            keys, rows = np.unique(keys_of(children)[safest_first], return_index=True)
            new = ~seen.flat[keys] & (length[safest_first[rows]] <= max_steps)
            seen.flat[keys[new]], rows = True, safest_first[rows[new]]
            states = CloneState.join([states[~due], children[rows]])
            nodes = np.append(nodes[~due], tree.keep(nodes[due], latents, rows))
            costs = np.append(costs[~due], costs.min() + 1 + risks[rows])
            lengths = np.append(lengths[~due], length[rows])
        return tree.way_to(int(goal.gaps(np.concatenate(tree.latents)).argmin()))

    def _delay(self, start: CloneState, choices: Actions) -> int:
        """The steps that pass before it shows which action was taken."""
        walkers = CloneState.join([start] * len(choices))
        latents, _ = self.clone.run(walkers, choices[:, None].repeat(LAGS, 1))
        return int((np.ptp(latents, axis=0).max(1) > NOTICEABLE).argmax())

    def open_ground(self, point: Floats) -> Floats:
        """(2,): the point itself if a walker may stand there, or else one clear of its wall."""
        cells = np.argwhere(self.chart.free)
        centres = (cells[:, ::-1] + 0.5) * self.chart.cell + self.chart.origin
        gaps, room = np.abs(centres - point), self.clearance[*cells.T]
        if (gaps <= self.chart.cell / 2).all(1).any():
            return point
        distances = np.hypot(*gaps.T)
        wanted = min(ARRIVED + WALL_MARGIN, room[distances <= distances.min() + NEARBY].max())
        return centres[np.where(room >= wanted, distances, np.inf).argmin()]

    def _heading_bins(self, start: Floats, children: Floats) -> int:
        """Just enough that the smallest turn leads to another one."""
        turns = np.arccos((children[:, 2:] @ start[0, 2:]).clip(-1, 1))
        smallest = turns[turns > np.pi / HEADING_BINS / 4].min(initial=np.pi / 2)
        return int(min(2 * np.pi / smallest, 8 * HEADING_BINS)) + 2

    def _keys(self, states: CloneState, bins: int) -> Indices:
        latents, speed = states.latent, np.zeros(len(states), int)
        if "velocity" in states.tensors:
            speed = np.digitize(states.tensors["velocity"][:, :2].norm(dim=1).cpu(), SPEEDS)
        x, y = ((latents[:, :2] - self.chart.origin) / CELL).astype(int).T
        heading = (np.arctan2(latents[:, 3], latents[:, 2]) / (2 * np.pi) % 1 * bins).astype(int)
        shape = len(SPEEDS) + 1, *self.cells, bins
        return np.ravel_multi_index((speed, x, y, heading), shape, mode="clip")

    def _risks(self, latents: Floats) -> Indices:
        cells = (latents[:, :2] - self.chart.origin) / self.chart.cell - 0.5
        clearance = map_coordinates(self.clearance, cells.T[::-1], order=1)
        return np.ceil(WALL_COST * (1 - clearance / WALL_MARGIN).clip(0, 1) ** 2).astype(int)


def beam_search(
    clone: Clone,
    start: CloneState,
    goal: Floats,
    errors_of: Callable[[Frames], Floats],
    max_steps: int,
) -> Actions:
    """Spread out through unseen latents, and end at the state that looks most like the goal.

    Half of the beam heads for the `goal` latent (D,). The other half heads away from all that has
    been seen, since a wall may lie between.
    """
    tree, states, nodes = Tree(clone, start), start.bare(), np.zeros(1, int)
    same = 0.0
    for _ in range(max_steps):
        children = tree.children(states)
        latents = children.latent
        changes = np.linalg.norm(latents - states.latent.repeat(len(tree.choices), 0), axis=1)
        same = same or SAME_STATE * float(np.median(changes))
        novelty = _distances(latents, np.concatenate(tree.latents)).min(1)
        repeated = np.tril(_distances(latents, latents) <= same, -1).any(1)
        rows = np.flatnonzero((novelty > same) & ~repeated)
        if not len(rows):
            break
        nearest = rows[np.argsort(np.linalg.norm(latents[rows] - goal, axis=1))]
        others = nearest[BEAM // 2 :]
        rows = np.append(nearest[: BEAM // 2], others[np.argsort(-novelty[others])][: BEAM // 2])
        states, nodes = children[rows], tree.keep(nodes, latents, rows)
    latents = np.concatenate(tree.latents)
    judged = np.sort(np.argsort(np.linalg.norm(latents - goal, axis=1))[:JUDGED])
    return tree.way_to(judged[errors_of(clone.decode(latents[judged])).argmin()])


def _distances(first: Floats, second: Floats) -> Floats:
    squares = np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * first @ second.T
    return np.sqrt(squares.clip(min=0))


def map_search(clone: Clone) -> MapSearch | None:
    chart = getattr(clone.dynamics, "chart", None)
    return None if chart is None else MapSearch(clone, chart())
