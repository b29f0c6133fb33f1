"""The pose methods on a small maze in which the walker coasts and slides."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from worldclone import evaluate, export, load, train
from worldclone.apps.planning.search import Place, map_search
from worldclone.data.episode import Episode
from worldclone.data.writer import write_recording
from worldclone.survey.config import SurveyConfig
from worldclone.survey.errors import NoSurvey
from worldclone.survey.initialization.ground_truth import true_poses
from worldclone.survey.initialization.initializer import Initializer
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.pose import pipeline
from worldclone.training.pose.frames import read_frames
from worldclone.training.pose.measured_map import with_measured_steps
from worldclone.training.pose.stages import solvable
from worldclone.training.settings import load_settings

DRAG = 0.2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("momentum")


@pytest.fixture(scope="module")
def data(folder, coasting):
    return write_recording(folder / "data", coasting(40, 200, 0, DRAG))


@pytest.fixture(scope="module")
def unseen(folder, coasting):
    return write_recording(folder / "unseen", coasting(4, 80, 1, DRAG))


@pytest.fixture(scope="module")
def clone(data, folder):
    blind = write_recording(folder / "blind", (replace(e, poses=None) for e in data))
    train(blind, folder / "survey", method="survey", preset="tiny")
    return load(folder / "survey")


def measure(clone, unseen, probe_frames=0):
    results = evaluate(clone, unseen, windows=8, long_rollouts=0, probe_frames=probe_frames)
    [own] = results["clones"]
    return own["rollout_mse"]["median"] / results["baselines"]["mean_frame"]["mean"], own


def test_the_survey_finds_the_momentum(clone, unseen):
    found = clone.info.notes["survey"]
    assert found["momentum"]
    assert found["holds"]
    assert np.allclose([m["turn_degrees"] for m in found["motions"]], [-24, 24, 0], atol=1.5)
    share, results = measure(clone, unseen, probe_frames=200)
    assert share < 0.25
    assert results["position_error"]["median"] < 0.25


def test_fixed_steps_are_given_up_before_mapping(data):
    frames = read_frames(TrainingSet(data, data.size), 10**6, config := SurveyConfig())
    torch.manual_seed(0)
    with pytest.raises(NoSurvey):
        Initializer(frames, config).with_fixed_steps()


def test_every_pose_gets_a_picture_where_not_all_frames_would_fit(data, monkeypatch):
    seen = []

    def stop(recon, *_):
        seen.append((len(recon.cache.kept), len(recon.odometry)))
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "map_walls", stop)
    settings = load_settings("tiny", {"survey": {"keyframe_mebibytes": 1}}).survey
    dataset = TrainingSet(data, data.size, with_poses=True)
    recon = replace(true_poses(read_frames(dataset, 10**6, settings), settings), known=False)
    with pytest.raises(KeyboardInterrupt):
        pipeline._map(dataset, recon, settings, torch.device("cpu"))
    [(pictures, poses)] = seen
    assert pictures == poses > 1200


def test_late_continuous_commands_are_surveyed_with_voxels(coasting, folder, monkeypatch):
    def no_walls(*_):
        raise NoSurvey("the world is not made of walls")

    monkeypatch.setattr(pipeline, "map_walls", no_walls)
    config = {"survey": {"voxels": {"above": 0.5, "rounds": 4, "rays": 200_000}}}
    data = write_recording(
        folder / "late", (replace(e, poses=None) for e in coasting(40, 200, 0, delay=2))
    )
    unseen = write_recording(folder / "late-unseen", coasting(4, 80, 1, delay=2))
    clone = train(
        data, folder / "driven", method="survey", preset="tiny", config=config, holdout=0.03
    )
    assert clone.info.notes["survey"]["holds"]
    assert clone.codec.lagged.square().sum((1, 2)).argmax() == 2
    # So little data leaves the obstacles vague, and so the rollouts are short.
    clips = [(e, t) for e in unseen for t in (0, 19, 38, 57)]
    pictures = np.stack([e.frames[t : t + 23] for e, t in clips])
    ahead = clone.rollout(pictures[:, :15], np.stack([e.actions[t : t + 22] for e, t in clips]))
    errors = np.square(ahead / 1.0 - pictures[:, 15:]).mean((1, 2, 3, 4))
    assert np.median(errors) < pictures.var((0, 1)).mean() / 3
    frames, actions = unseen[0].frames[None], unseen[0].actions[None]
    state = clone.start(frames[:, :15], actions[:, :14])
    for t in range(14, 30):
        state = clone.observe(clone.step(state, actions[:, t]), frames[:, t + 1])
    assert np.square((clone.decode(state) / 1.0 - frames[:, 30]) / 127.5).mean() < 0.02
    start, places = clone.place(clone.pose(clone.spawn(1))), clone.spawn(64).latent[:, :2]
    goal = Place(places[np.linalg.norm(places - start.latent[:, :2], axis=1).argmax()])
    assert goal.gaps(clone.run(start, map_search(clone)(start, goal, 200)[None])[1].latent) < 1
    assert export(clone, folder / "driven-onnx", starts=4)["max_difference_grey_levels"] <= 1


def test_the_oracle_finds_the_physics(coasting, folder):
    data, unseen = (
        write_recording(folder / f"linear-{seed}", coasting(*size, seed, delay=1))
        for seed, size in enumerate([(40, 200), (4, 80)])
    )
    oracle = train(data, folder / "oracle", method="oracle", preset="tiny")
    assert np.allclose(oracle.codec.carry[:2], [0.6, 0], atol=0.03)
    assert measure(oracle, unseen)[0] < 0.15


def test_the_encoder_is_causal(clone, unseen):
    frames, actions = unseen[0].frames[None, :24], unseen[0].actions[None, :23]
    latents = clone.encode(frames, actions)
    for count in (1, 2, 9):
        early = clone.encode(frames[:, :count], actions[:, : count - 1])
        assert np.allclose(early, latents[:, :count], atol=1e-4)


@pytest.mark.parametrize("count", [1, 2, 15])
def test_a_start_draws_the_last_frame(clone, unseen, count):
    frames, actions = unseen[1].frames[None, :count], unseen[1].actions[None, : count - 1]
    drawn = clone.decode(clone.start(frames, actions))
    assert np.square((drawn / 1.0 - frames[:, -1]) / 127.5).mean() < 0.02


def test_confidence_falls_on_frames_of_another_world(clone, unseen):
    frames, actions = unseen[1].frames[None, :15], unseen[1].actions[None, :14]
    assert clone.confidence(255 - frames, actions)[0] < clone.confidence(frames, actions)[0] / 4


def test_the_agent_never_leaves_the_map(clone):
    actions = np.random.default_rng(0).choice(3, (64, 600), p=[0.1, 0.1, 0.8])
    positions = clone.run(clone.spawn(64), actions)[0][..., :2]
    extent = clone.codec.view_poses[:, :2].abs().amax(0).cpu().numpy()
    assert (np.abs(positions).max((0, 1)) < extent + 1).all()


def test_a_way_is_found_from_rest_to_the_far_side(clone):
    start = clone.run(clone.spawn(1), np.zeros((1, 12), int))[1]
    places = clone.spawn(64).latent[:, :2]
    goal = Place(places[np.linalg.norm(places - start.latent[:, :2], axis=1).argmax()])
    way = map_search(clone)(start, goal, 200)
    assert goal.gaps(clone.run(start, way[None])[1].latent) < 1


def test_the_exported_step_has_the_velocity(clone, folder):
    assert export(clone, folder / "onnx", starts=4)["max_difference_grey_levels"] <= 1
    assert "state_velocity" in np.load(folder / "onnx" / "starts.npz")


def noise(episode, rng):
    return replace(episode, frames=rng.integers(256, size=episode.frames.shape, dtype=np.uint8))


UNSURVEYABLE = {
    "noise": noise,
    "flicker": lambda e, rng: replace(e, frames=noise(e, rng).frames[:, :1, :1] | 0 * e.frames),
    "one command": lambda e, rng: replace(e, actions=0 * e.actions),
    "other commands": lambda e, rng: replace(e, actions=rng.normal(size=(len(e), 9)).astype("f4")),
    "turning only": lambda e, rng: replace(
        e, frames=np.stack([np.roll(e.frames[0], t, 1) for t in range(len(e) + 1)])
    ),
    "pairs of frames": lambda e, rng: Episode(e.frames[:2], e.actions[:1]),
}


@pytest.mark.parametrize("kind", UNSURVEYABLE)
def test_data_without_a_map_is_refused_in_the_first_stage(coasting, tmp_path, kind):
    rng, walks = (
        np.random.default_rng(0),
        coasting(*(90, 1) if "pairs" in kind else (8, 60), 0, delay=0),
    )
    data = write_recording(
        tmp_path / "data", (UNSURVEYABLE[kind](replace(e, poses=None), rng) for e in walks)
    )
    brief = {"stereo_frames": 60, "schedule": {"steps": 4}}
    dataset, settings = (
        TrainingSet(data, data.size),
        load_settings("tiny", {"survey": {"odometry": brief}}).survey,
    )
    frames = read_frames(dataset, 10**6, settings)
    torch.manual_seed(0)
    with pytest.raises(NoSurvey), solvable():
        with_measured_steps(dataset, frames, settings, settings.odometry, torch.device("cpu"))
