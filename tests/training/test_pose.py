"""The pose methods from end to end, on a small maze."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from worldclone import InputError, evaluate, load, record, train
from worldclone.data.writer import write_recording
from worldclone.survey.config import ValidationConfig
from worldclone.survey.errors import NoSurvey
from worldclone.survey.initialization import initializer
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.pose import measured_map, pipeline
from worldclone.training.pose.validation import validate

SIZE = {"size": 16, "turn": 23.0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pose")


@pytest.fixture(scope="module")
def data(folder):
    return record(
        "maze3", folder / "data", episodes=30, steps=200, moves="left,forward,right", **SIZE
    )


@pytest.fixture(scope="module")
def unseen(folder):
    return record(
        "maze3", folder / "unseen", episodes=4, steps=80, seed=1, moves="left,forward,right", **SIZE
    )


@pytest.fixture(scope="module")
def clone(data, folder):
    train(data, folder / "auto", preset="tiny")
    return load(folder / "auto")


def rollout_share(clone, unseen):
    """The median rollout's error, as a share of the mean frame's."""
    results = evaluate(clone, unseen, windows=8, long_rollouts=0, probe_frames=0)
    median = results["clones"][0]["rollout_mse"]["median"]
    return median / results["baselines"]["mean_frame"]["mean"]


def test_auto_surveys_a_maze(clone, unseen):
    assert (clone.info.method, clone.info.dynamics) == ("survey", "motion")
    assert "held-out" in clone.info.notes["reason"]
    found = clone.info.notes["survey"]
    assert np.allclose([m["turn_degrees"] for m in found["motions"]], [23, 0, -23], atol=0.05)
    assert rollout_share(clone, unseen) < 0.15


def test_the_survey_does_not_read_poses(clone, data, folder):
    blind = write_recording(folder / "blind", (replace(e, poses=None) for e in data), data.source)
    train(blind, folder / "blind-auto", preset="tiny")
    files = [folder / name / "clone.safetensors" for name in ("auto", "blind-auto")]
    assert files[0].read_bytes() == files[1].read_bytes()
    with pytest.raises(InputError, match="needs true poses"):
        train(blind, folder / "blind-oracle", method="oracle", preset="tiny")


def test_the_encoder_is_causal_and_needs_one_frame(clone, unseen):
    frames, actions = unseen[0].frames[None], unseen[0].actions[None]
    latents = clone.encode(frames, actions)
    for count in (1, 6, 20):
        early = clone.encode(frames[:, :count], actions[:, : count - 1])
        assert np.allclose(early, latents[:, :count], atol=1e-4)
    errors = np.square((clone.decode(latents) / 1.0 - frames) / 127.5).mean((0, 2, 3, 4))
    assert np.median(errors) < 0.01
    assert errors[0] < 0.02


def test_a_clip_of_61_frames_has_the_latents_of_a_longer_one(clone, unseen):
    """Its last frame is the first at which the encoder checks whether it is lost, as it is here."""
    frames = np.concatenate([unseen[0].frames[:45], unseen[1].frames[45:62]])[None]
    actions = np.append(unseen[0].actions[:45], unseen[1].actions[45:61])[None]
    shorter, longer = (clone.encode(frames[:, :n], actions[:, : n - 1]) for n in (61, 62))
    assert np.array_equal(shorter, longer[:, :61])
    assert np.square((clone.decode(shorter[0, -1]) / 1.0 - frames[0, 60]) / 127.5).mean() < 0.01


def test_steps_in_a_blank_stretch_of_the_context_are_made(clone, unseen):
    episode = unseen[0]
    moved = (np.diff(episode.poses[:, :2], axis=0) != 0).any(1)
    at = next(t for t in range(8, 60) if moved[t : t + 2].all())
    frames, actions = episode.frames[None, at - 8 : at + 9], episode.actions[None, at - 8 : at + 8]
    blanked = frames.copy()
    blanked[:, 8:10] = 90
    plain, found = (clone.start(each, actions).latent for each in (frames, blanked))
    assert np.abs(found - plain).max() < 0.1


def test_confidence_falls_on_frames_of_another_world(clone, unseen):
    frames, actions = unseen[1].frames[None, :15], unseen[1].actions[None, :14]
    assert clone.confidence(frames, actions)[0] > 0.8
    assert clone.confidence(frames[:, :, ::-1], actions)[0] < 0.2


def test_no_walk_leaves_the_map(clone, unseen):
    state = clone.start(unseen[0].frames[None, :15], unseen[0].actions[None, :14])[[0] * 64]
    actions = np.random.default_rng(0).choice(3, (64, 1500), p=[0.15, 0.75, 0.1])
    positions = clone.run(state, actions)[0][..., :2]
    extent = clone.codec.view_poses[:, :2].abs().amax(0).cpu().numpy()
    assert (np.abs(positions).max((0, 1)) < extent + 1).all()
    assert (np.abs(positions).max((0, 1)) > extent - 1).all()


def test_a_broken_map_is_not_confirmed(clone, data, folder):
    held_out = TrainingSet(data, data.size).held_out()
    assert validate(clone.codec, held_out, ValidationConfig())["holds"]
    broken = load(folder / "auto").codec
    with torch.no_grad():
        corners = broken.scene.walls.corners
        corners[corners[:, 0] > 0] += 0.25
    assert not validate(broken, held_out, ValidationConfig())["holds"]


def test_the_oracle_takes_poses_whose_y_and_heading_run_the_other_way(data, unseen, folder):
    mirrored = (replace(e, poses=e.poses * (3, -3, -1) + (5, 5, 1)) for e in data)
    recording = write_recording(folder / "mirrored", mirrored)
    oracle = train(recording, folder / "oracle", method="oracle", preset="tiny")
    assert rollout_share(oracle, unseen) < 0.15


def test_diffusion_learns_the_turns_of_the_oracle(data, unseen, folder):
    config = {
        "diffusion": {"schedule": {"steps": 300}},
        "survey": {name: {"schedule": {"steps": 2}} for name in ("flat", "textured")},
    }
    oracle = train(
        data, folder / "df", method="oracle", dynamics="df", preset="tiny", config=config
    )
    frames, actions = unseen[0].frames, unseen[0].actions
    state = oracle.start(frames[None, :15], actions[None, :14])[[0, 0]]
    left, right = (
        oracle.run(state, [[0], [2]])[0][:, 0, 2:] @ [1, 1j] / (state.latent[:, 2:] @ [1, 1j])
    )
    assert np.degrees(np.angle([left, right])) == pytest.approx([23, -23], abs=10)


def test_auto_doubts_a_survey_where_steps_slip(data, folder):
    """One step in eight is made but not recorded, so no action is one rigid motion."""

    def slipping(episode):
        kept = np.flatnonzero(np.arange(len(episode) + 1) % 8 != 7)
        return replace(
            episode, frames=episode.frames[kept], actions=episode.actions[kept[:-1]], poses=None
        )

    recording = write_recording(folder / "slipping", map(slipping, data))
    notes = train(recording, folder / "slipped", preset="tiny", dynamics="motion").info.notes
    assert notes["grade"] != "faithful"
    assert "grwm" in notes["reason"]


@pytest.mark.parametrize("steps", [1, 40])
def test_too_little_data(data, folder, steps):
    short = replace(
        data[0], frames=data[0].frames[: steps + 1], actions=data[0].actions[:steps], poses=None
    )
    recording = write_recording(folder / f"short-{steps}", [short])
    assert train(recording, folder / f"auto-{steps}", preset="tiny").info.method == "grwm"
    with pytest.raises(InputError, match="cannot be surveyed"):
        train(recording, folder / f"survey-{steps}", method="survey", preset="tiny")


def test_momentum_is_not_tried_where_steps_are_clearly_fixed(data, tmp_path, monkeypatch):
    def fail(*_):
        raise NoSurvey("the renderer fails")

    monkeypatch.setattr(pipeline, "_map", fail)
    monkeypatch.setattr(pipeline, "with_measured_steps", lambda *_: pytest.fail("it was tried"))
    with pytest.raises(InputError, match="the renderer fails"):
        train(data, tmp_path, method="survey", preset="tiny", check=False)


def test_motion_needs_poses(data, folder):
    with pytest.raises(InputError, match="motion needs poses"):
        train(data, folder / "never", method="grwm", dynamics="motion")


@pytest.mark.parametrize("step", ["calibrate", "describe"])
def test_an_equation_without_a_solution_ends_the_survey(data, tmp_path, monkeypatch, step):
    for module, name in ((initializer, step), (measured_map, "VisualOdometry")):
        monkeypatch.setattr(module, name, lambda *_: np.linalg.solve(np.zeros((2, 2)), [1, 1]))
    with pytest.raises(InputError, match="have no solution"):
        train(data, tmp_path, method="survey", preset="tiny", check=False)
