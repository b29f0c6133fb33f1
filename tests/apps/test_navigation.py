"""A clone as a simulator with poses: axes, map, depth, collisions, confidence and `observe`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import worldclone
from worldclone import CloneState, InputError
from worldclone.apps.real import source_world
from worldclone.simulation.axes import Axes
from worldclone.simulation.history import History
from worldclone.training.axes import set_axes
from worldclone.training.job import make_job, with_axes

STORED = Path(__file__).parents[1] / "stored/2"
RIGHT, FORWARD, LEFT = range(3)


def job_for(data, method="survey"):
    return make_job(data, method, None, "tiny", None, 0, None, None, None)


@pytest.fixture(scope="module")
def fitted(survey_path, maze_data):
    clone = worldclone.load(survey_path)
    set_axes(clone, with_axes(job_for(maze_data[:4]), None, True))
    clone.save(survey_path / "fitted.safetensors")
    return worldclone.load(survey_path / "fitted.safetensors")


@pytest.fixture(scope="module")
def world(survey):
    return source_world(survey)


def errors(clone, state, poses, world):
    return np.linalg.norm(clone.pose(state)[:, :2] - poses[:, :2], axis=1) / world.step_length


@given(*[st.sampled_from([1, -1])] * 2, st.floats(0.01, 99), st.floats(-3, 3), st.floats(-3, 3))
def test_axes_of_any_convention_are_found_despite_wrong_poses(y_sign, sign, scale, turn, zero):
    x, y, heading = np.random.default_rng(0).uniform(-3, 3, (3, 40))
    points = scale * np.exp(1j * turn) * (x + 1j * y * y_sign) + 7
    poses = np.column_stack([points.real, points.imag, sign * heading + zero])
    latents = np.column_stack([x, y, np.cos(heading), np.sin(heading)])
    axes = Axes.fit(latents, np.concatenate([poses[:30], poses[:10]]))
    np.testing.assert_allclose(axes.poses(latents)[:, :2], poses[:, :2], atol=1e-6)
    np.testing.assert_allclose(axes.latents(poses), latents, atol=1e-6)


def test_a_fitted_clone_shares_the_sources_poses_and_map(fitted, world):
    walk = world.episode(np.random.default_rng(5), 60, "explore")
    state = fitted.place(walk.poses)
    np.testing.assert_allclose(fitted.pose(state), walk.poses, atol=1e-4)
    gaps = fitted.decode(state).astype(float) - walk.frames
    assert np.square(gaps).mean() < 0.25 * walk.frames.var(0).mean()

    grid = fitted.map()
    centres = (np.argwhere(np.ones_like(grid.cells))[::7, ::-1] + 0.5) * grid.cell + grid.origin
    true, free = np.array([world.floor.fits(*c) for c in centres]), grid.free.ravel()[::7]
    assert (true & free).sum() > 0.85 * (true | free).sum()
    assert set(np.unique(grid.cells)) == {-1, 0, 100}
    for off in (centres[grid.cells.ravel()[::7] == -1][0], [1e9, 0]):
        with pytest.raises(InputError, match=r"pose 1 .* off the map"):
            fitted.place([walk.poses[0], [*off, 0]])


def test_depth_shrinks_by_a_step_and_the_wall_is_met_where_it_is_seen(fitted, world):
    x, y = world.floor.centre(world.floor.roomy_cells[0])
    states = [fitted.place([[x, y, 0]])]
    while not states[-1].collided[0]:
        states.append(fitted.step(states[-1], [FORWARD]))
    np.testing.assert_array_equal(states[-1].latent, states[-2].latent)
    assert not fitted.step(states[-1], [LEFT]).collided[0]
    ahead = fitted.depth(CloneState.join(states[:-1]), size=48)[:, 22, 24]
    np.testing.assert_allclose(np.diff(ahead), -world.step_length, rtol=0.15)
    assert ahead[-1] < world.floor.radius + 1.5 * world.step_length


def test_a_larger_frame_is_drawn_and_shows_the_same_view(survey):
    state = survey.spawn(4)
    large, own = survey.decode(state, size=128), survey.decode(state)
    assert np.abs(large.reshape(4, 32, 4, 32, 4, 3).mean((2, 4)) - own).mean() < 6
    assert (large[:, ::4, ::4] != large[:, 1::4, 1::4]).any()


def test_confidence_falls_at_a_doubtful_contact_and_off_the_walked_ground(survey_path):
    clone = worldclone.load(survey_path)
    starts = clone.spawn(400)
    after = clone.step(starts, [FORWARD] * 400)
    aims = starts.latent[:, :2] + starts.latent[:, 2:]
    around = (aims @ [1, 1j])[:, None] + np.array([1, 1j, -1, -1j]) * [[[0.02]], [[0.4]]]
    near, far = clone.ground("test").is_free(around).std(2) > 0
    assert after.confidence[near].mean() < 0.85 < 0.97 < after.confidence[~far].mean()
    assert (clone.step(starts, [LEFT] * 400).confidence == 1).all()
    twice = clone.run(starts, np.full((400, 2), FORWARD))[1]
    np.testing.assert_allclose(
        twice.confidence, clone.step(after, [FORWARD] * 400).confidence, 1e-5
    )
    assert twice[[3]].confidence == twice.confidence[3]

    unwalked = worldclone.load(survey_path)
    unwalked.dynamics.visits.zero_()
    assert unwalked.step(unwalked.spawn(400), [FORWARD] * 400).confidence.max() < 0.85


def test_a_sliding_walker_collides_too():
    clone = worldclone.load(STORED / "momentum.safetensors")
    state, ever = clone.spawn(8), np.zeros(8, bool)
    assert clone.step(state, [1] * 8).collided.mean() < 0.5
    for _ in range(30):
        state = clone.step(state, [0] * 8)
        ever |= state.collided
    assert ever.all()
    assert (state.confidence < 1).all()


def test_observing_removes_an_error_and_finds_a_walker_that_was_moved(fitted, world):
    rng = np.random.default_rng(2)
    walks = [world.episode(rng, 30, "explore") for _ in range(3)]
    poses, frames, actions = (
        np.stack([getattr(walk, name) for walk in walks], 1)
        for name in ("poses", "frames", "actions")
    )
    starts = poses[0] + [0.12 * world.step_length, 0, 0.03]
    starts[2] = poses[0, 0]
    state, sure = fitted.place(starts), []
    for t, action in enumerate(actions):
        before = state.latent
        stepped = fitted.step(state, action)
        state, kept = fitted.observe(stepped, frames[t + 1]), state
        np.testing.assert_array_equal(kept.latent, before)
        sure.append(state.confidence)
        if t == 14:
            assert errors(fitted, state, poses[t + 1], world).max() < 0.3
    assert errors(fitted, state, poses[-1], world).max() < 0.1
    assert (sure[-1] > 0.8).all()
    blinded = fitted.observe(fitted.step(state, [LEFT] * 3), np.zeros_like(frames[0]))
    np.testing.assert_allclose(blinded.latent, fitted.step(state, [LEFT] * 3).latent, atol=0.1)
    assert (blinded.confidence < 0.2).all()


@pytest.mark.parametrize("name", ["grwm", "vae"])
def test_observing_latents_is_encoding_the_last_frames(name):
    clone, walk = (
        worldclone.load(STORED / f"{name}.safetensors"),
        worldclone.Recording(STORED / "recording")[0],
    )
    frames, actions = walk.frames[None], walk.actions[None]
    both = CloneState.join([clone.start(frames[:, :3], actions[:, :2]), clone.spawn()])
    for t in range(2, 20):
        both = clone.observe(clone.step(both, actions[[0, 0], t]), frames[[0, 0], t + 1])
        if t == 5:
            expected = clone.start(frames[:, :7], actions[:, :6]).latent
            np.testing.assert_allclose(both.latent[:1], expected, atol=1e-4)
    expected = clone.start(frames[:, 6:], actions[:, 6:]).latent
    np.testing.assert_allclose(both.latent, expected[[0, 0]], atol=1e-4)
    later = clone.run(both, actions[[0, 0], :4])[1]
    assert isinstance(clone.observe(later, frames[0, :2]).histories[0], History)
    assert clone.run(both, actions[[0, 0], :15])[1].histories is None


def test_what_needs_a_pose_says_so(diffusion, survey):
    state = diffusion.spawn()
    assert state.collided is state.confidence is None
    for use in (diffusion.pose, diffusion.depth, lambda s: diffusion.decode(s, size=64)):
        with pytest.raises(InputError, match="needs a state that is a pose"):
            use(state)
    for use, words in (
        (diffusion.map, "vae has a latent"),
        (lambda: diffusion.place([[0, 0, 0]]), "vae has a latent"),
        (lambda: survey.place([0, 0, 0]), r"shape \(batch, 3\)"),
        (lambda: survey.place([[0, np.nan, 0]]), "not finite"),
        (lambda: survey.decode(survey.spawn(), size=0), "size"),
        (lambda: survey.observe(survey.spawn(2), np.zeros((1, 32, 32, 3), np.uint8)), r"\(2, 32"),
    ):
        with pytest.raises(InputError, match=words):
            use()


def test_a_step_length_gives_metres(survey, survey_path, maze_data):
    clone = worldclone.load(survey_path)
    set_axes(clone, with_axes(job_for(maze_data), 0.25, False))
    state = clone.spawn(3)
    np.testing.assert_allclose(clone.pose(state), survey.pose(state) * [0.25, 0.25, 1])
    np.testing.assert_allclose(clone.depth(state), survey.depth(state) / 4)
    assert clone.map().cell == survey.map().cell / 4
    blind = [replace(maze_data[0], poses=None)]
    for job, options, words in (
        (job_for(blind), (None, True), "not every episode has poses"),
        (job_for(blind), (-1, False), "no length"),
        (job_for(blind), (1, True), "one of the two"),
        (job_for(blind, "grwm"), (1, False), "grwm finds no poses"),
    ):
        with pytest.raises(InputError, match=words):
            with_axes(job, *options)
