import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from worldclone.survey.geometry.odometry import Poses, Walks, wrap
from worldclone.survey.geometry.ransac import propose
from worldclone.survey.mapping.segment_poses import Adjustment, fit_starts
from worldclone.survey.motion.rigid import freedom
from worldclone.survey.optim.pose_graph import relax

SEEDS = st.integers(0, 10_000)


def random_poses(rng, count, size=10.0):
    return Poses.of(rng.uniform(-1, 1, (count, 3)) * (size, size, np.pi))


def random_walks(rng, legs=4, steps=30, actions=3):
    taken = np.c_[np.full(legs, -1), rng.integers(actions, size=(legs, steps))].flatten()
    return Walks(taken, (taken > 0) | ((taken == 0) & (rng.random(len(taken)) < 0.8)), actions)


def matrix(x, y, heading):
    cos, sin = np.cos(heading), np.sin(heading)
    return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])


@given(SEEDS)
def test_reckoning_is_a_product_of_matrices(seed):
    rng = np.random.default_rng(seed)
    walks, motions = random_walks(rng), random_poses(rng, 3, 1.0)
    pose = np.eye(3)
    for action, moved, reckoned in zip(
        walks.actions, walks.moved, walks.reckon(motions).table(), strict=True
    ):
        if action < 0:
            pose = np.eye(3)
        elif moved:
            pose = pose @ matrix(*motions.table()[action])
        assert np.allclose(matrix(*reckoned), pose)
    position = walks.heading_sums(motions.heading) @ motions.position
    assert np.allclose(position, walks.reckon(motions).position)


@given(SEEDS)
def test_starts_are_recovered_from_poses(seed):
    rng = np.random.default_rng(seed)
    walks, starts = random_walks(rng), random_poses(rng, 4)
    local = walks.reckon(random_poses(rng, 3, 1.0))
    found = fit_starts(walks, local, starts.at(walks.leg).then(local), depth=3.0)
    assert np.abs(found.gap_to(starts)).max() < 1e-9


@given(SEEDS)
def test_a_rigid_motion_is_found_among_mostly_wrong_matches(seed):
    rng = np.random.default_rng(seed)
    own, move, other = random_poses(rng, 60), random_poses(rng, 1), random_poses(rng, 60, 30.0)
    other.position[::4], other.heading[::4] = move.then(own.at(slice(None, None, 4)))
    position, heading, support = propose(*own, *other, 0.5)
    assert support[0] >= 15
    assert np.abs(Poses(position[:1], heading[:1]).gap_to(move)).max() < 0.1


def test_one_solve_straightens_a_long_chain():
    """Neighbours are each 0.01 out, and only neighbours see each other."""
    bodies = np.repeat(np.c_[np.arange(1, 40), np.arange(39)], 2, 0)
    places = bodies[:, 0] + 1j * np.tile([-1, 1], 39)
    gaps = np.tile([0.01, 0, 0], (len(bodies), 1))
    change, _ = relax(bodies, places, np.tile(np.eye(3), (len(bodies), 1, 1)), gaps, 40)
    assert np.allclose(np.diff(change.position), 0.01, atol=1e-4)
    assert np.allclose(change.heading, 0, atol=1e-6)


def test_only_what_cannot_be_told_apart_is_tied():
    walks = random_walks(np.random.default_rng(0))
    for right, tied in ((-0.30003, True), (-0.31, False)):
        table, directions = freedom(
            walks, Poses(np.array([1, 0, 0j]), np.array([2e-5, 0.3, right])), tie=True
        )
        assert table[0, 2] == 0
        assert (table[1, 2] == -table[2, 2]) == tied
        assert len(directions) == (1 if tied else 2)
        assert abs(table[1, 2] - 0.3) < 2e-5, "a turn is never rounded"


def test_the_adjustment_is_the_slope_of_true_reckoning():
    rng = np.random.default_rng(1)
    walks, starts = random_walks(rng, steps=80), random_poses(rng, 4)
    motions = Poses(np.array([1, 0, 0j]), np.array([0.0, 0.3, -0.3]))
    adjustment = Adjustment(walks, starts, motions, depth=4.0, tie=False).requires_grad_(False)
    adjustment.legs.fill_(0.02)
    adjustment.shared.fill_(0.03)
    linear = Poses.of(adjustment(np.arange(len(walks))).numpy())
    moved, changed = adjustment.result()
    assert np.abs(wrap(changed.heading - motions.heading)).max() > 1e-4
    exact = moved.at(walks.leg).then(walks.reckon(changed))
    assert np.abs(exact.gap_to(linear)).max() < 2e-3


def test_a_zoom_keeps_the_steps_and_moves_the_legs_apart():
    rng = np.random.default_rng(1)
    walks, starts = random_walks(rng, steps=80), random_poses(rng, 4)
    motions = Poses(np.array([1, 0, 0j]), np.array([0.0, 0.3, -0.3]))
    adjustment = Adjustment(walks, starts, motions, depth=4.0, tie=False).requires_grad_(False)
    adjustment.zoom.fill_(-0.2 * adjustment.radius)
    before, after = (
        own.at(walks.leg).then(walks.reckon(taken))
        for own, taken in ((starts, motions), adjustment.result())
    )
    assert np.allclose(walks.leg_mean(after.position * 0.8 - before.position), 0, atol=1e-4)
    drawn = Poses.of(adjustment(slice(None)).numpy())
    assert np.allclose(after.position * 0.8, drawn.position, atol=1e-4)
