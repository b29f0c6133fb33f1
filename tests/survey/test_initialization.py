"""Poses from frames and actions alone, against the simulator's own."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from worldclone import Episode, record
from worldclone.data.writer import write_recording
from worldclone.survey.config import SurveyConfig
from worldclone.survey.errors import NoSurvey
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.frontend.retrieval import match_frames
from worldclone.survey.frontend.static_steps import static_thresholds
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.initialization.ground_truth import true_poses
from worldclone.survey.initialization.initializer import Initializer
from worldclone.survey.initialization.view_map import ViewMap
from worldclone.survey.mapping.blank_runs import cut_blank_runs, join_blank_runs
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.pose.frames import read_frames
from worldclone.training.pose.left_out import left_out


def find(recording):
    """The discovery, and the median distance in steps from the truth after a similarity."""
    dataset = TrainingSet(recording, recording.size, with_poses=True)
    cache = read_frames(dataset, 10**6, SurveyConfig())
    torch.manual_seed(0)
    found = Initializer(cache, SurveyConfig()).with_fixed_steps()
    used = found.registered[found.odometry.segment]
    true = cache.poses[used, :2] @ [1, 1j] / recording.source["step"]
    basis = np.c_[found.poses.position[used], np.ones(used.sum())]
    assert used.mean() > 0.9
    return found, np.median(np.abs(basis @ np.linalg.lstsq(basis, true)[0] - true))


def test_every_kind_of_action_in_any_order_with_an_odd_turn(tmp_path):
    moves = "strafe-left,right,noop,forward-left,backward,forward,left"
    found, error = find(
        record("maze3", tmp_path, episodes=50, steps=200, size=24, turn=23.0, moves=moves)
    )
    turn = np.exp(1j * np.radians(23))
    assert np.allclose(
        np.degrees(found.motion.motions.heading), [0, -23, 0, 23, 0, 0, 23], atol=0.25
    )
    assert np.allclose(found.motion.motions.position, [1j, 0, 0, turn, -1, 1, 0], atol=0.1)
    assert error < 0.25
    assert abs(found.front_end.camera_yaw) < 0.2


def test_lossy_frames_in_episodes_of_unequal_length(tmp_path):
    rng = np.random.default_rng(0)

    def lossy(frame):
        """With noise first, so that a blocked step does not repeat its frame exactly."""
        noisy = (frame + rng.normal(0, 2, frame.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(noisy).save(file := io.BytesIO(), "JPEG", quality=90)
        return np.array(Image.open(file))

    def spoiled(episode):
        steps = rng.integers(1, 250)
        frames = np.stack([lossy(frame) for frame in episode.frames[: steps + 1]])
        return Episode(frames, episode.actions[:steps], episode.poses[: steps + 1])

    clean = record("maze3", tmp_path / "clean", episodes=50, size=32, turn=17.0)
    found, error = find(write_recording(tmp_path / "lossy", map(spoiled, clean), clean.source))
    assert found.front_end.static_threshold > 0
    assert error < 0.25


def test_a_laxer_allowance_is_tried_where_no_place_meets_the_strict_one(tmp_path, monkeypatch):
    """As in a small maze that is walked very densely."""
    votes, strict = ViewMap.votes, SurveyConfig().registration.allowance

    def never_strictly(self, poses, frames, allowance):
        return votes(self, poses, frames, allowance if allowance > strict else 1e-9)

    monkeypatch.setattr(ViewMap, "votes", never_strictly)
    assert find(record("maze3", tmp_path, episodes=24, steps=150, size=16))[1] < 0.25


def test_an_action_that_is_used_once_does_no_harm(tmp_path):
    clean = record("maze3", tmp_path / "clean", episodes=16, steps=200, size=16)
    episodes = list(clean)
    episodes[3].actions[np.flatnonzero(episodes[3].actions == 1)[5]] = 7
    found, error = find(write_recording(tmp_path / "rare", episodes, clean.source))
    assert np.allclose(np.degrees(found.motion.motions.heading[:3]), [0, 20, -20], atol=0.25)
    assert error < 0.25


def test_respawns_are_cut_and_another_map_is_left_out(tmp_path):
    clean = list(record("maze3", tmp_path / "clean", episodes=40, steps=80, size=16))
    other = list(record("maze3", tmp_path / "other", episodes=4, steps=80, size=16, map_seed=5))
    respawns = {2: 25, 9: 47, 16: 58, 23: 66}
    for (number, at), spare in zip(respawns.items(), clean[36:], strict=True):
        own = clean[number]
        clean[number] = Episode(
            np.concatenate([own.frames[: at + 1], spare.frames[at + 1 :]]),
            np.append(own.actions[:at], spare.actions[at:]),
            np.concatenate([own.poses[: at + 1], spare.poses[at + 1 :]]),
        )
    recording = write_recording(tmp_path / "spoiled", clean[:36] + other)
    dataset = TrainingSet(recording, recording.size, with_poses=True, holdout=0)
    torch.manual_seed(0)
    cache = read_frames(dataset, 10**6, SurveyConfig())
    found = Initializer(cache, SurveyConfig()).with_fixed_steps()
    stretches = left_out(cache, found.usable() & (found.odometry.actions >= 0), dataset)
    steps = {(e, t) for e, first, last in stretches for t in range(first, last + 1)}
    bad = {*respawns.items(), *((e, t) for e in range(36, 40) for t in range(80))}
    assert bad <= steps
    assert len(steps - bad) < 100
    used = found.usable()
    basis = np.c_[found.poses.position[used], np.ones(used.sum())]
    true = cache.poses[used, :2] @ [1, 1j]
    scale, shift = np.linalg.lstsq(basis, true)[0]
    assert np.abs(basis @ [scale, shift] - true).max() < 2 * abs(scale)


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    """A maze whose picture is blank where the agent is near one side and faces it."""
    folder = tmp_path_factory.mktemp("blank")
    clean = record("maze3", folder / "clean", episodes=24, steps=150, size=16)
    edge = np.quantile(np.concatenate([each.poses[:, 0] for each in clean]), 0.65)

    def blanked(episode):
        hidden = (episode.poses[:, 0] > edge) & (np.cos(episode.poses[:, 2]) > 0.7)
        return replace(episode, frames=np.where(hidden[:, None, None, None], 90, episode.frames))

    recording = write_recording(folder / "blank", map(blanked, clean))
    return read_frames(TrainingSet(recording, recording.size, True), 10**6, SurveyConfig())


def test_turns_before_a_plain_wall_are_made(blank):
    turned = (np.diff(blank.poses[:, 2], prepend=0) != 0) & (blank.actions >= 0)
    assert (turned & (blank.changes == 0)).sum() > 20
    torch.manual_seed(0)
    assert Initializer(blank, SurveyConfig()).odometry.moved[turned].all()


def test_the_map_tells_which_steps_before_a_plain_wall_were_made(blank):
    recon = true_poses(blank, SurveyConfig())
    truth, poses = recon.odometry, recon.poses
    hidden = truth.moved & (blank.changes == 0) & (blank.actions == 0)
    recon.odometry = blank.odometry(truth.moved & ~hidden)
    cut_blank_runs(recon)
    assert (recon.odometry.actions[hidden] < 0).sum() + (~recon.usable()[hidden]).sum() > 10
    recon.poses = SE2(np.where(recon.usable(), poses.position, 0), poses.heading)
    join_blank_runs(recon)
    used = recon.usable() & (recon.odometry.actions >= 0)
    assert used[hidden].sum() > 10
    assert np.array_equal(recon.odometry.moved[used], truth.moved[used])
    assert np.abs(recon.poses.position - poses.position)[used].max() < 1e-3


def test_noise_has_no_map():
    rng = np.random.default_rng(0)
    actions = np.c_[np.full(20, -1), rng.integers(3, size=(20, 60))].flatten()
    small = torch.from_numpy(rng.integers(256, size=(len(actions), 3, 16, 16), dtype=np.uint8))
    torch.manual_seed(0)
    with pytest.raises(NoSurvey):
        Initializer(
            FrameCache(small, actions, 3, np.full(len(actions), 100.0), None), SurveyConfig()
        ).with_fixed_steps()


def test_lossless_frames_need_no_tolerance():
    changes = np.random.default_rng(0).lognormal(3, 0.5, 5000) * (np.arange(5000) % 10 > 0)
    assert static_thresholds(changes) == [0.0]


def test_the_trees_find_what_brute_force_finds():
    torch.manual_seed(0)
    features = torch.rand(6000, 3) @ torch.randn(3, 32)
    actions = np.where(np.arange(6000) % 100, 0, -1)
    odometry = Odometry(actions, actions == 0, 1)
    matches = match_frames(features, odometry)
    assert (odometry.segment[matches[:, 0]] < odometry.segment[matches[:, 1]]).all()
    same_segment = torch.from_numpy(odometry.segment[:, None] == odometry.segment)
    nearest = torch.cdist(features, features).masked_fill(same_segment, torch.inf).argmin(1)
    found = set(map(tuple, matches.tolist()))
    hits = [tuple(sorted(pair)) in found for pair in enumerate(nearest.tolist())]
    assert np.mean(hits) > 0.97
