import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from worldclone.worlds.explorer import noisy_a_star
from worldclone.worlds.floor import Floor, walls_from_rows
from worldclone.worlds.maze import generate
from worldclone.worlds.moves import DEFAULT_MOVES, MOVES
from worldclone.worlds.settings import Settings
from worldclone.worlds.world import PlanarWorld


class Unseen(PlanarWorld):
    default_step, default_turn = 0.25, 20

    def __init__(self, rows=None, **options):
        rows = rows or generate(9, np.random.default_rng(options.get("map_seed", 0)))
        floor = Floor(walls_from_rows(rows, "."), (0, 0), 1, 0.1)
        super().__init__(Settings("unseen", **options), floor, longest_step=1)

    def render(self, poses):
        raise AssertionError("a walk draws nothing")


def walks(world, episodes, policy="explore"):
    """Actions (N,), the poses before them (N, 3), and whether each changed nothing (N,)."""
    found = [world.walk(np.random.default_rng(i), 250, policy) for i in range(episodes)]
    actions = np.concatenate([actions for actions, _ in found])
    before = np.concatenate([poses[:-1] for _, poses in found])
    after = np.concatenate([poses[1:] for _, poses in found])
    return actions, before, (before == after).all(1)


def test_it_covers_every_cell_heading_and_wall():
    world = Unseen()
    _, poses, refused = walks(world, 200)
    walls = world.floor.walls

    visits = np.histogram2d(poses[:, 1], poses[:, 0], [range(12), range(12)])[0]
    assert visits[walls].sum() == 0
    assert visits[~walls].min() > 0.2 * visits[~walls].mean()
    headings = np.histogram(poses[:, 2], 24, (-np.pi, np.pi))[0]
    assert headings.min() > 0.5 * headings.mean()

    assert 0.08 < refused.mean() < 0.13
    assert len(np.unique(poses[refused], axis=0)) > 0.98 * refused.sum()
    x, y, heading = poses[refused].T
    aimed = np.zeros_like(walls)
    aimed[(y + np.sin(heading) / 4).astype(int), (x + np.cos(heading) / 4).astype(int)] = True
    assert aimed[ndimage.binary_dilation(~walls) & walls].all()


def test_the_random_walk_bumps_far_more():
    assert walks(Unseen(), 10, "random")[2].mean() > 0.25


def test_every_move_is_used_and_every_kind_of_step_meets_walls():
    actions, _, unchanged = walks(Unseen(moves=tuple(MOVES)), 40)
    for action, move in enumerate(MOVES.values()):
        assert (actions == action).sum() > 20
        assert not move.travels or 0 < unchanged[actions == action].mean() < 0.5


@given(
    moves=st.sets(st.sampled_from(list(MOVES))).flatmap(
        lambda more: st.permutations(sorted(more | {"forward", "right"}))
    ),
    step=st.floats(0.05, 1),
    turn=st.floats(5, 120),
    map_seed=st.integers(0, 1000),
)
def test_any_walker_moves_rigidly_or_not_at_all_and_stays_inside(moves, step, turn, map_seed):
    world = Unseen(moves=tuple(moves), step=step, turn=turn, map_seed=map_seed)
    actions, poses = world.walk(np.random.default_rng(0), 300, "explore")
    assert not world.floor.walls[poses[:, 1].astype(int), poses[:, 0].astype(int)].any()
    travels = np.array([MOVES[moves[action]].travels for action in actions])
    turns = np.array([MOVES[moves[action]].turn for action in actions])
    taken = ~travels | (poses[1:] != poses[:-1]).any(1)
    lengths = np.linalg.norm(np.diff(poses[:, :2], axis=0), axis=1)
    assert lengths == pytest.approx(step * travels * taken, abs=1e-4)
    turned = np.angle(np.exp(1j * np.diff(poses[:, 2])), deg=True)
    assert turned == pytest.approx(turn * turns * taken, abs=1e-3)
    assert (travels & taken).sum() >= 10


def test_the_wanderer_holds_its_actions_and_bumps_into_walls():
    actions, _, refused = walks(Unseen(), 10, "wander")
    assert (np.diff(actions) == 0).mean() > 0.75
    assert refused.mean() > 0.3


def test_it_keeps_acting_in_a_single_cell():
    actions, _, _ = walks(Unseen(["###", "#.#", "###"], step=1), 1)
    assert set(actions) == set(range(len(DEFAULT_MOVES)))


def test_routes_are_connected_vary_and_are_empty_when_there_is_none():
    walls = np.ones((10, 10), bool)
    walls[:6, :6] = walls[9, 9] = False
    floor = Floor(walls, (0, 0), 1, 0.2)
    routes = {tuple(noisy_a_star(floor, (0, 0), (5, 5), random.Random(i))) for i in range(10)}
    assert len(routes) > 5
    for route in routes:
        assert route[-1] == (5, 5)
        assert (np.abs(np.diff([(0, 0), *route], axis=0)).sum(1) == 1).all()
    assert noisy_a_star(floor, (0, 0), (9, 9), random.Random(0)) == []
