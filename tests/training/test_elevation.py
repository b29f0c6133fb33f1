"""An agent that takes stairs, and looks up and down."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from worldclone import export, load, record, train
from worldclone.models.pitch import PitchControl
from worldclone.survey.config import SurveyConfig
from worldclone.survey.frontend.pitch import with_measured_pitch
from worldclone.survey.mapping.heights import fit_heights
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.pose.frames import read_frames

LOOK_UP, LOOK_DOWN = 3, 4


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("elevation")


@pytest.fixture(scope="module")
def data(folder):
    pytest.importorskip("moderngl")
    moves = "forward,left,right,look-up,look-down"
    options = {"episodes": 12, "steps": 250, "size": 16, "map_seed": 3, "moves": moves}
    return record("furnished-stairs", folder / "data", **options)


@pytest.fixture(scope="module")
def oracle(data, folder):
    config = {"survey": {"voxels": {"rounds": 3}}}
    train(data, folder / "oracle", method="oracle", preset="tiny", config=config, holdout=0)
    return load(folder / "oracle")


def cache_of(data):
    return read_frames(TrainingSet(data, data.size, with_poses=True), 10**6, SurveyConfig())


@pytest.mark.parametrize("mouse", [False, True])
def test_the_pitch_is_found_in_the_pictures(data, mouse):
    cache = cache_of(data)
    true, cache = cache.height_pitch[:, 1], replace(cache, poses=None, height_pitch=None)
    if mouse:
        vectors = np.float32([[0, 0, 1], [0, 1, 0], [0, -1, 0], [-40, 0, 0], [40, 0, 0]])
        cache = replace(cache, vectors=vectors[cache.actions])
    torch.manual_seed(0)
    found = with_measured_pitch(cache)
    assert np.count_nonzero(found.pitch_control.gains) == (1 if mouse else 2)
    assert np.corrcoef(found.pitches, true)[0, 1] > 0.9


def test_nobody_looks_in_a_maze(small_maze):
    assert with_measured_pitch(cache_of(small_maze)).pitches is None


def test_the_state_holds_the_pitch_within_its_limits(oracle):
    level = oracle.place(oracle.pose(oracle.spawn(1)))
    pitches = oracle.run(level, [[LOOK_DOWN] * 8 + [LOOK_UP] * 8])[0][0, :, 4]
    assert np.degrees(np.diff(pitches[7:])) == pytest.approx([15] * 6 + [0] * 2, abs=0.1)


def test_the_clone_draws_from_the_true_height_and_pitch(oracle, data):
    assert not oracle.info.notes["oracle"]["level_ground"]
    pictures = np.concatenate([each.frames for each in data]) / 127.5
    assert oracle.info.notes["oracle"]["decoder_mse"] < pictures.var(0).mean() / 3
    heights = oracle.codec.scene.heights(oracle.codec.view_poses)
    assert np.ptp(heights.cpu().numpy()) > 1


def test_a_start_finds_the_pitch_and_frames_keep_it(oracle, data, folder):
    episode = max(data, key=lambda each: np.ptp(each.height_pitch[:40, 1]))
    frames, actions = episode.frames[None, :40], episode.actions[None, :39]
    state = oracle.start(frames[:, :30], actions[:, :29])
    for t in range(29, 39):
        state = oracle.observe(oracle.step(state, actions[:, t]), frames[:, t + 1])
    gaps = oracle.encode(frames, actions)[0, 15:, 4] - episode.height_pitch[15:40, 1]
    assert np.ptp(gaps) < 0.01
    assert state.latent[0, 4] - episode.height_pitch[39, 1] == pytest.approx(gaps[0], abs=0.01)
    assert export(oracle, folder / "onnx", starts=4)["max_difference_grey_levels"] <= 8


@given(st.lists(st.integers(0, 2), min_size=1, max_size=30))
@settings(derandomize=True, max_examples=25, deadline=None)
def test_the_encoder_and_the_dynamics_agree_on_the_pitch(actions):
    control, pitch = PitchControl(gains=[0, 0.3, -0.2], low=-0.5, high=0.7), torch.zeros(1, 1)
    for action in actions:
        pitch = control.step(pitch, torch.tensor([action]))
    courses = control.courses(np.zeros(1), control.commanded(np.array(actions)))
    assert courses[-1, 0] == pytest.approx(pitch.item(), abs=1e-5)


@pytest.mark.parametrize("rise", [0, 2])
def test_heights_follow_from_noisy_rises_and_a_tilted_camera(rise):
    rng, steps = np.random.default_rng(0), np.arange(1, 6000)
    times = np.arange(6000)
    places = 10 * np.sin(times / 11) + 8j * np.sin(times / 13.7)
    true, ahead = rise * np.interp(places.real, [1, 5], [0, 1]), np.abs(np.diff(places))
    rises = np.diff(true) + 0.05 * ahead + 0.04 * rng.standard_t(3, len(steps))
    found = fit_heights(places, steps, ahead, rises, np.full(len(steps), 0.04))
    assert np.std(found - true) < 0.15 if rise else found is None
