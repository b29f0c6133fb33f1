"""The parts of the survey that deal with momentum, each against a formula or an invariant."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from worldclone.models.actions import ActionVectors
from worldclone.models.commands import LAGS, term_count
from worldclone.models.momentum import HISTORY, MomentumDynamics, MomentumSpec
from worldclone.models.scene.walls import Walls
from worldclone.survey.config import BundleConfig
from worldclone.survey.geometry.obstacles import PolygonObstacles
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.polygons import as_area, untangled
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.mapping.deformation import DeformationGrid
from worldclone.survey.mapping.replay import replayed
from worldclone.survey.mapping.walls.factors import WallFactors
from worldclone.survey.mapping.walls.schur import bundle_step
from worldclone.survey.mapping.warp import solve_with_warp
from worldclone.survey.motion.contact_factors import BodyParams, ContactFactors
from worldclone.survey.motion.contact_step import ContactModel
from worldclone.survey.motion.fitting import fit_motion
from worldclone.survey.motion.linear import Gauge, LinearMotionModel
from worldclone.survey.motion.prior import MotionPrior, ProcessNoise
from worldclone.survey.motion.rigid import RigidMotionModel
from worldclone.survey.motion.sliding import explain_strides
from worldclone.survey.optim.factors import UnaryFactors, pose_priors
from worldclone.survey.optim.frame_graph import Edges, solve_frames

SQUARE = np.array([[-4.0, -4], [4, -4], [4, 4], [-4, 4]])
ROOM, HALL = (PolygonObstacles.from_rings([SQUARE * scale]) for scale in (1, 20))
RETENTION = np.array([0.4, 0.2, 0.3])
SEEDS = st.integers(0, 2**32 - 1)


def model_of(carry=RETENTION):
    """Forward, left and right."""
    latest = np.arange(4**HISTORY) % 4
    return LinearMotionModel(
        SE2(0.4 * (latest == 0) + 0j, np.array([0, 0.2, -0.2, 0])[latest]),
        carry,
        np.zeros((3 * LAGS, 3)),
    )


def flight(seed, segments=3, length=30, retention=RETENTION):
    """Walks that meet no wall, stepped by hand."""
    rng, table, actions = np.random.default_rng(seed), [], []
    for _ in range(segments):
        place, heading, velocity, spin = complex(*rng.normal(size=2)), rng.normal(), 0j, 0.0
        for action in [-1, *rng.integers(3, size=length - 1)]:
            if action >= 0:
                velocity *= retention[0] + retention[1] * np.exp(1j * spin)
                velocity += 0.4 * (action == 0) * np.exp(1j * heading)
                spin = retention[2] * spin + [0, 0.2, -0.2][action]
                place, heading = place + velocity, heading + spin
            table.append([place.real, place.imag, heading])
            actions.append(action)
    return Odometry(np.array(actions), np.array(actions) >= 0, 3), SE2.from_array(np.array(table))


def dynamics_in_room():
    """Its walls keep the agent within 3.5 steps of the middle."""
    model = MomentumDynamics(MomentumSpec(actions=3, cells=97, reach=6.0)).requires_grad_(False)
    beyond = torch.linspace(-6, 6, 97).abs() - 3.5
    x, y = torch.broadcast_tensors(beyond, beyond[:, None])
    model.clearance[0] = -torch.hypot(x.relu(), y.relu()) - torch.maximum(x, y).clamp(max=0)
    model.pushes.copy_(torch.from_numpy(model_of().gains.to_array()))
    model.carry.copy_(torch.from_numpy(RETENTION))
    return model


@given(SEEDS, st.sampled_from([(0.4, 0.2, 0.3), (0.9, 0.0, 0.0), (0.0, 0.9, 0.9)]))
def test_a_free_flight_is_the_exact_recursion(seed, retention):
    odometry, poses = flight(seed, length=60, retention=retention)
    model, firsts = model_of(np.array(retention)), poses.take(odometry.starts[odometry.segment])
    assert np.abs(model.residuals(odometry, poses)).max() < 1e-9
    assert np.abs(firsts.compose(model.dead_reckon(odometry)).delta_to(poses)).max() < 1e-9


def test_a_held_action_comes_to_its_gain_over_what_is_lost():
    steady = model_of(np.array([0.95, 0, 0.9])).steady().to_array()
    np.testing.assert_allclose(steady, [[8, 0, 0], [0, 0, 2], [0, 0, -2]], atol=1e-9)


def test_the_motion_model_is_found_though_the_steps_are_noisy():
    odometry, poses = flight(0, segments=40, length=200)
    noisy = poses.retract(
        np.random.default_rng(1).normal(0, [0.02, 0.02, 0.004], (len(odometry), 3))
    )
    weights = np.ones((len(odometry), 2))
    found = LinearMotionModel.fit(odometry, noisy.increments(), weights, poses.increments())
    shrunk = LinearMotionModel.fit(odometry, noisy.increments(), weights, noisy.increments())
    assert found.retention[:2].sum() == pytest.approx(0.6, abs=0.03)
    assert shrunk.retention[:2].sum() < 0.55
    assert np.allclose(found.steady().to_array(), model_of().steady().to_array(), atol=0.02)


SPACE = ActionVectors(mean=[0, 1500], spread=[0.5, 200])


def drive(seed, segments, length):
    """Its speeds follow its commands three steps late, and its throttle has a limit."""
    commands = np.random.default_rng(seed).normal(0, 1, (segments, length // 4, 2)).repeat(4, 1)
    wanted = np.stack([commands[..., 0].clip(max=1), 0.1 * commands[..., 1]], 2)
    speeds = lfilter([0, 0, 0, 0.5], [1, -0.5], wanted, axis=1)
    ahead, turn = np.pad(speeds, ((0, 0), (1, 0), (0, 0))).reshape(-1, 2).T
    walks = np.float32(commands * SPACE.spread + SPACE.mean)
    return walks, Odometry.of(walks, SPACE), SE2(ahead * np.exp(0.5j * turn), turn)


def test_late_commands_are_learned_though_a_fifth_of_the_steps_stopped():
    _, odometry, steps = drive(0, 60, 200)
    stopped = (
        np.random.default_rng(1).random(len(odometry) // 6)[np.arange(len(odometry)) // 6 - 1] < 0.2
    )
    seen = SE2(steps.position * ~stopped, steps.heading)
    model = fit_motion(odometry, seen, np.ones((len(odometry), 1)), 6)
    _, other, true = drive(2, 4, 60)
    gaps = np.abs(model.dead_reckon(other).increments().delta_to(true)[other.moved])
    assert (gaps.mean(0) < [0.03, 0.005, 0.002]).all()


@given(SEEDS, st.integers(1, 20))
def test_the_dynamics_follow_vectors_as_the_motion_model_says(seed, known):
    walks, odometry, _ = drive(seed, 1, 24)
    lagged = np.random.default_rng(seed).normal(0, 0.01, (LAGS, term_count(SPACE), 3))
    motion = LinearMotionModel(
        SE2(np.zeros(8, complex), np.zeros(8)), RETENTION, lagged.reshape(-1, 3)
    )
    model = MomentumDynamics(MomentumSpec(actions=1, cells=9, reach=50, vectors=SPACE))
    model.requires_grad_(False).clearance.fill_(9)
    model.lagged.copy_(torch.from_numpy(lagged))
    model.carry.copy_(torch.from_numpy(RETENTION))
    latents, actions = (
        torch.from_numpy(motion.dead_reckon(odometry).latents())[None],
        torch.from_numpy(walks),
    )
    state = model.start(latents[:, :known], actions[:, : known - 1], 0)
    assert torch.allclose(
        model.run(state, actions[:, known - 1 :])[0], latents[:, known:], atol=1e-4
    )


def test_a_slide_takes_its_length_from_its_direction():
    """Depth is so wrong that every stride in contact was measured twice too long."""
    slide, touching = np.cos(0.7) * np.exp(0.7j), (np.arange(40) >= 20)
    found = explain_strides(
        np.ones(40, complex),
        np.where(touching, 2 * slide, 1),
        np.tile(0.1**2 * np.eye(2), (40, 1, 1)),
        np.arange(40) == 0,
    )
    assert np.array_equal(found.contact > 0.5, touching)
    assert np.abs(found.mean - np.where(touching, slide, 1)).mean() < 0.06


@given(SEEDS)
def test_loop_closures_bring_segments_together(seed):
    odometry, true = flight(seed)
    rng, ends = np.random.default_rng(seed), np.flatnonzero(odometry.moved)
    pairs = np.vstack([np.column_stack([ends - 1, ends]), [[0, 40], [45, 80], [10, 70]]])
    motions = true.take(pairs[:, 0]).inverse().compose(true.take(pairs[:, 1])).to_array()
    edges = Edges(pairs, motions, np.tile(100 * np.eye(3), (len(pairs), 1, 1)))
    poses = true.retract(rng.normal(0, [1, 1, 0.1], (3, 3))[odometry.segment])
    for _ in range(4):
        poses = solve_frames(poses, edges.normal_equations(poses))
    assert np.abs(edges.residuals(poses)).max() < 1e-3


@given(SEEDS)
def test_the_motion_prior_restores_a_flight_from_a_few_factors(seed):
    odometry, true = flight(seed)
    poses = true.retract(np.random.default_rng(seed).normal(0, 0.03, (len(odometry), 3)))
    information = (np.arange(len(odometry)) % 10 < 2)[:, None, None] * 1e4 * np.eye(3)
    for _ in range(3):
        factors = UnaryFactors(information, (information @ poses.delta_to(true)[..., None])[..., 0])
        poses = poses.retract(
            MotionPrior(odometry, poses, model_of(), ProcessNoise(1e-2 * np.eye(3))).solve(factors)
        )
    assert np.abs(poses.delta_to(true)).max() < 1e-4


def test_a_warp_undoes_a_bend_that_the_pictures_cannot_see():
    odometry, true = flight(0, segments=200)
    bent = SE2(true.position + 0.01 * true.position.real**2 + 0.05j * true.position.real, true[1])
    prior = MotionPrior(odometry, bent, model_of(), ProcessNoise(1e-5 * np.eye(3), dof=1e6))
    held = pose_priors(np.zeros((len(odometry), 3)), np.full((len(odometry), 3), 1e5))
    # Where the whole map lies and how it is turned, no step can tell.
    exact, plain, warped = (
        abs(p.position - p.position[::-1])
        for p in (
            true,
            bent.retract(prior.solve(held)),
            bent.retract(solve_with_warp(prior, bent, held)),
        )
    )
    assert np.abs(warped - exact).mean() < np.abs(plain - exact).mean() / 2


def test_a_step_along_a_wall_is_slowed_and_turned_by_friction():
    contact_model = ContactModel(
        model_of(np.zeros(3)), ROOM, BodyParams(0.5, friction=0.25, yaw_coupling=0.1)
    )
    pressed = SE2(np.array([3.5 + 0j]), np.arctan2([3], [4]))
    end = contact_model.step(pressed, pressed, SE2(np.array([0.4 + 0j]), np.zeros(1)))
    assert end.position == pytest.approx(3.5 + 0.75 * 0.24j, abs=1e-5)
    assert end.heading - pressed.heading == pytest.approx(-0.1 * 0.24, abs=1e-5)


@given(st.floats(-3.9, 3.9), st.floats(-3.9, 3.9))
def test_contacts_measure_the_two_nearest_walls(x, y):
    contacts = ContactFactors(
        SE2.from_array(np.array([[x, y, 0]])), np.zeros((1, 3)), ROOM, BodyParams()
    )
    assert np.allclose(contacts.distances[0], sorted([4 - abs(x), 4 - abs(y)]), atol=1e-5)


def test_an_agent_inside_a_wall_is_drawn_out_to_its_radius():
    contacts = ContactFactors(
        SE2.from_array(np.array([[4.2, 0, 0]])), np.zeros((1, 3)), ROOM, BodyParams(0.5)
    )
    [information], [descent] = contacts.touching(0.1)[1]
    assert descent[0] / information[0, 0] == pytest.approx(-0.7)


@given(SEEDS)
def test_the_dynamics_fly_as_the_motion_model_says(seed):
    odometry, poses = flight(seed, segments=1, length=5)
    latents = torch.from_numpy(poses.take(slice(1)).inverse().compose(poses).latents())[None]
    model, actions = dynamics_in_room(), torch.from_numpy(odometry.actions[None, 1:])
    for known in (1, 3):
        state = model.start(latents[:, :known], actions[:, : known - 1], 0)
        assert torch.allclose(
            model.run(state, actions[:, known - 1 :])[0], latents[:, known:], atol=1e-5
        )


def test_the_dynamics_slide_along_a_wall_into_the_corner():
    model, start = dynamics_in_room(), torch.tensor([[[3.0, -3.0, 0.8, 0.6]]])
    forward = torch.zeros(1, 30, dtype=torch.long)
    path = model.run(model.start(start, forward[:, :0], 0), forward)[0][0]
    assert torch.allclose(path[2:, 0], torch.tensor(3.5), atol=0.02)
    assert (path[8, 1] - path[7, 1]).item() == pytest.approx(0.6, abs=0.03)
    assert path[-1, 1].item() == pytest.approx(3.5, abs=0.05)


@given(SEEDS)
def test_a_rigid_model_restores_a_segment_from_its_first_pose(seed):
    odometry, _ = flight(seed)
    model = RigidMotionModel(SE2(np.array([1, 0.1j, 0]), np.array([0, 0.3, -0.3])))
    true = model.dead_reckon(odometry)
    poses = true.retract(np.random.default_rng(seed).normal(0, 0.01, (len(odometry), 3)))
    for _ in range(4):
        firsts = pose_priors(poses.delta_to(true), np.outer(odometry.actions < 0, [1e4] * 3))
        prior = MotionPrior(odometry, poses, model, ProcessNoise(1e-6 * np.eye(3), dof=1e9))
        poses = poses.retract(prior.solve(firsts))
    assert np.abs(poses.delta_to(true)).max() < 1e-4


def test_the_gauge_finds_the_pivot_and_the_unit():
    odometry, poses = flight(0, segments=20, length=200)
    seen = poses.compose(SE2(np.array([0.3 + 0.1j]), np.array([0.5])))
    seen = SE2(2 * seen.position, seen.heading)
    gauge = LinearMotionModel.fit(
        odometry, seen.increments(), np.ones((len(odometry), 2)), RETENTION
    ).gauge(odometry)
    assert gauge.unit == pytest.approx(2, abs=0.03)
    assert (
        np.abs(gauge(seen).increments().delta_to(poses.increments())[odometry.moved]).max() < 0.05
    )


def test_the_walls_follow_when_the_motion_prior_stretches_the_map():
    """The map is too narrow by a tenth. Each frame sees the wall along x from where it stands."""
    odometry, true = flight(0, segments=6)
    poses, count = SE2(true.position - 0.1 * true.position.real, true.heading), len(odometry)
    shares = (true.position.real + 5) / 10
    ends, information = (
        np.tile([0, 1], (count, 1)),
        np.tile(np.diag([1e2, 1e2, 1e6]), (count, 1, 1)),
    )
    seen = WallFactors(np.arange(count), ends, shares, information, np.zeros((count, 3)))
    prior = MotionPrior(odometry, poses, model_of(), ProcessNoise(1e-4 * np.eye(3)))
    _, moves = bundle_step(prior, seen, (np.array([-4.5, 4.5]) + 0j, np.array([1, 0])), None)
    assert (moves[1] - moves[0]).real == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize(("sides", "squared"), [(4, True), (12, False)])
def test_only_a_world_of_square_corners_has_its_walls_squared(sides, squared):
    odometry, poses = flight(0)
    corners = 5 * np.exp(2j * np.pi * (np.arange(sides) / sides + 0.1))
    corners[0] += 0.5
    first = np.zeros(1, int)
    blind = WallFactors(
        first, np.array([[0, 1]]), np.zeros(1), np.zeros((1, 3, 3)), np.zeros((1, 3))
    )
    prior = MotionPrior(odometry, poses, model_of(), ProcessNoise(np.eye(3)))
    _, moves = bundle_step(prior, blind, (corners, np.roll(np.arange(sides), -1)), BundleConfig())
    edges = np.diff(corners + moves)
    assert (np.abs(np.angle((edges / edges[0]) ** 4)).max() < 1e-2) == squared
    assert moves.any() == squared


def test_a_deformation_grid_undoes_a_bend_of_the_map():
    odometry, true = flight(0, segments=200)
    bent = SE2(true.position + 0.01 * true.position.real**2 + 0.05j * true.position.real, true[1])
    prior = MotionPrior(odometry, bent, model_of(), ProcessNoise(1e-5 * np.eye(3), dof=1e6))
    repaired = bent.retract(DeformationGrid.of(prior, bent.position, 20)(bent.position))
    # Where the whole map lies and how it is turned, no step can tell.
    exact, before, after = (abs(p.position - p.position[::-1]) for p in (true, bent, repaired))
    assert np.abs(after - exact).mean() < np.abs(before - exact).mean() / 5


def test_the_same_motion_model_holds_under_another_gauge():
    odometry, poses = flight(0, segments=20, length=200)
    gauge = Gauge(SE2(np.array([0.02 + 0.01j]), np.array([0.3])), 1.5)
    new, old = (
        x.residuals(odometry, gauge(poses)) for x in (model_of().under(gauge, odometry), model_of())
    )
    assert np.abs(new).mean() < np.abs(old).mean() / 20


@given(SEEDS)
def test_a_replay_brings_back_frames_that_were_dragged_away(seed):
    odometry, true = flight(seed)
    hall, dragged = HALL, np.isin(np.arange(len(odometry)), [12, 13, 14, 15])
    broken = SE2(true.position + 0.8j * dragged, true.heading)
    repaired = replayed(odometry, broken, ~dragged, ContactModel(model_of(), hall, BodyParams()))
    assert np.abs(repaired.delta_to(true)).max() < 1e-6


def test_a_replay_that_does_not_arrive_changes_nothing():
    odometry, true = flight(0, segments=1)
    hall, times = HALL, np.arange(len(odometry))
    jumped = SE2(true.position + 3 * (times > 12), true.heading)
    kept = replayed(odometry, jumped, times >= 0, ContactModel(model_of(), hall, BodyParams()))
    assert not kept.delta_to(jumped).any()


def test_a_moved_wall_takes_its_texture_along():
    walls, shift = Walls(16), torch.tensor([[0.1, 0.0], [0.2, 0.1], [0.0, 0.1], [-0.1, 0.0]])
    walls.set_rings([SQUARE / 8])

    def middles():
        corners = walls.placed()[:4]
        return ((corners + corners.roll(-1, 0)) / 2 * walls.rulers[:4, :2]).sum(1) + walls.rulers[
            :4, 2
        ]

    before = middles()
    walls.carry_to(walls.placed()[:4] + shift)
    assert torch.allclose(middles(), before, atol=1e-5)


def test_untangling_cuts_a_spike_and_keeps_a_narrow_passage():
    there, back = [[4, -0.2], [6, -0.2]], [[6, 0.2], [4, 0.2]]
    other, spike = [[6, -4], [14, -4], [14, 4], [6, 4]], [[-4, 0.2], [-6, 0], [-4, -0.2]]
    ring = np.array([*SQUARE[:2], *there, *other, *back, *SQUARE[2:], *spike])
    area = as_area(untangled([ring], 0.5))
    assert area.bounds == pytest.approx((-4, -4, 14, 4), abs=0.02)
    assert area.area == pytest.approx(128.8, abs=0.1)
