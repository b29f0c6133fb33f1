import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.ransac import propose
from worldclone.survey.geometry.se2 import SE2, wrap
from worldclone.survey.mapping.segment_poses import SegmentPoses, fit_starts
from worldclone.survey.motion.rigid import parameter_basis
from worldclone.survey.optim.pose_graph import solve_pose_graph

SEEDS = st.integers(0, 10_000)


def random_poses(rng, count, size=10.0):
    return SE2.from_array(rng.uniform(-1, 1, (count, 3)) * (size, size, np.pi))


def random_odometry(rng, segments=4, steps=30, actions=3):
    taken = np.c_[np.full(segments, -1), rng.integers(actions, size=(segments, steps))].flatten()
    return Odometry(taken, (taken > 0) | ((taken == 0) & (rng.random(len(taken)) < 0.8)), actions)


def matrix(x, y, heading):
    cos, sin = np.cos(heading), np.sin(heading)
    return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])


@given(SEEDS)
def test_reckoning_is_a_product_of_matrices(seed):
    rng = np.random.default_rng(seed)
    odometry, motions = random_odometry(rng), random_poses(rng, 3, 1.0)
    pose = np.eye(3)
    for action, moved, reckoned in zip(
        odometry.actions, odometry.moved, odometry.dead_reckon(motions).to_array(), strict=True
    ):
        if action < 0:
            pose = np.eye(3)
        elif moved:
            pose = pose @ matrix(*motions.to_array()[action])
        assert np.allclose(matrix(*reckoned), pose)
    position = odometry.heading_sums(motions.heading) @ motions.position
    assert np.allclose(position, odometry.dead_reckon(motions).position)


@given(SEEDS)
def test_starts_are_recovered_from_poses(seed):
    rng = np.random.default_rng(seed)
    odometry, starts = random_odometry(rng), random_poses(rng, 4)
    local = odometry.dead_reckon(random_poses(rng, 3, 1.0))
    found = fit_starts(odometry, local, starts.take(odometry.segment).compose(local), depth=3.0)
    assert np.abs(found.delta_to(starts)).max() < 1e-9


@given(SEEDS)
def test_a_rigid_motion_is_found_among_mostly_wrong_matches(seed):
    rng = np.random.default_rng(seed)
    own, move, other = random_poses(rng, 60), random_poses(rng, 1), random_poses(rng, 60, 30.0)
    other.position[::4], other.heading[::4] = move.compose(own.take(slice(None, None, 4)))
    position, heading, support = propose(*own, *other, 0.5)
    assert support[0] >= 15
    assert np.abs(SE2(position[:1], heading[:1]).delta_to(move)).max() < 0.1


def test_one_solve_straightens_a_long_chain():
    """Neighbours are each 0.01 out, and only neighbours see each other."""
    bodies = np.repeat(np.c_[np.arange(1, 40), np.arange(39)], 2, 0)
    places = bodies[:, 0] + 1j * np.tile([-1, 1], 39)
    gaps = np.tile([0.01, 0, 0], (len(bodies), 1))
    change, _ = solve_pose_graph(bodies, places, np.tile(np.eye(3), (len(bodies), 1, 1)), gaps, 40)
    assert np.allclose(np.diff(change.position), 0.01, atol=1e-4)
    assert np.allclose(change.heading, 0, atol=1e-6)


def test_only_what_cannot_be_told_apart_is_tied():
    odometry = random_odometry(np.random.default_rng(0))
    for right, tied in ((-0.30003, True), (-0.31, False)):
        table, directions = parameter_basis(
            odometry, SE2(np.array([1, 0, 0j]), np.array([2e-5, 0.3, right])), tie=True
        )
        assert table[0, 2] == 0
        assert (table[1, 2] == -table[2, 2]) == tied
        assert len(directions) == (1 if tied else 2)
        assert abs(table[1, 2] - 0.3) < 2e-5, "a turn is never rounded"


def test_segment_poses_are_the_jacobian_of_dead_reckoning():
    rng = np.random.default_rng(1)
    odometry, starts = random_odometry(rng, steps=80), random_poses(rng, 4)
    motions = SE2(np.array([1, 0, 0j]), np.array([0.0, 0.3, -0.3]))
    corrections = SegmentPoses(odometry, starts, motions, depth=4.0, tie=False).requires_grad_(
        False
    )
    corrections.segments.fill_(0.02)
    corrections.shared.fill_(0.03)
    linear = SE2.from_array(corrections(np.arange(len(odometry))).numpy())
    moved, changed = corrections.result()
    assert np.abs(wrap(changed.heading - motions.heading)).max() > 1e-4
    exact = moved.take(odometry.segment).compose(odometry.dead_reckon(changed))
    assert np.abs(exact.delta_to(linear)).max() < 2e-3


def test_a_zoom_keeps_the_steps_and_moves_the_segments_apart():
    rng = np.random.default_rng(1)
    odometry, starts = random_odometry(rng, steps=80), random_poses(rng, 4)
    motions = SE2(np.array([1, 0, 0j]), np.array([0.0, 0.3, -0.3]))
    corrections = SegmentPoses(odometry, starts, motions, depth=4.0, tie=False).requires_grad_(
        False
    )
    corrections.zoom.fill_(-0.2 * corrections.radius)
    before, after = (
        own.take(odometry.segment).compose(odometry.dead_reckon(taken))
        for own, taken in ((starts, motions), corrections.result())
    )
    assert np.allclose(odometry.segment_mean(after.position * 0.8 - before.position), 0, atol=1e-4)
    drawn = SE2.from_array(corrections(slice(None)).numpy())
    assert np.allclose(after.position * 0.8, drawn.position, atol=1e-4)
