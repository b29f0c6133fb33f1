"""Clones of the toy world with one known fault each."""

import numpy as np
import pytest
import torch

from worldclone import Episode
from worldclone.scoring.grade import Grader, fit_protocol
from worldclone.scoring.summary import held_out_rows, horizon_text


@pytest.fixture
def grade(toy):
    return Grader(list(toy.episodes([150] * 6))).grade


def test_a_perfect_clone_is_faithful(toy, grade):
    notes = grade(toy.clone())
    found = notes["held_out"]
    assert notes["grade"] == "faithful"
    assert found["rollout_mse"] == found["reconstruction_mse"] == 0
    assert found["shuffled_mse"] > found["mean_frame_mse"] > 0.2
    assert (found["windows"], held_out_rows(notes)["Faithful horizon"]) == (18, "≥ 136 steps")


@pytest.mark.parametrize(("steps", "expected"), [(28, "rough"), (0, "unusable")])
def test_dynamics_that_fail_are_named(toy, grade, steps, expected):
    notes = grade(toy.clone("grwm", good_steps=steps))
    assert (notes["grade"], notes["held_out"]["reconstruction_mse"]) == (expected, 0)
    assert ("lose the place" if steps else "hardly follow the actions") in notes["limit"]


def test_blocked_steps_are_not_taken_from_the_true_frames(toy, grade):
    """The encoder and the decoder are perfect, but every wall stands one step too near."""
    clone = toy.clone()
    step = clone.dynamics.step

    def cramped(state, action):
        new = step(state, action)
        new["latent"][:, :2].clamp_(2, 5)
        return new

    clone.dynamics.step = cramped
    notes = grade(clone)
    assert notes["grade"] == "rough"
    assert "drift from the true path" in notes["limit"]


def test_a_poor_decoder_is_named(toy, grade, monkeypatch):
    monkeypatch.setattr("worldclone.scoring.grade.RECONSTRUCTED_EVERY", 1)
    clone = toy.clone("vae", notes={"training_steps": 900})
    decode = clone.codec.decode
    clone.codec.decode = lambda latents: decode(latents) // 2 + 30
    notes = grade(clone)
    assert notes["held_out"]["rollout_mse"] == pytest.approx(
        notes["held_out"]["reconstruction_mse"], rel=1e-5
    )
    assert notes["grade"] == "rough"
    assert notes["limit"].startswith("It is limited by encoding and decoding")
    assert notes["limit"].endswith("record 20,000 steps or more and train with --preset fast.")


def test_wrong_starts_are_named(toy, grade):
    clone = toy.clone()

    def context(frames, actions):
        latents = clone.codec.encode(frames, actions)
        latents[::5] = torch.tensor([7, 7, 0, 0]) - latents[::5]
        return latents, None

    clone.codec.context = context
    assert "wrong starts, in 22% of the rollouts" in grade(clone)["limit"]


def test_a_clone_that_ignores_actions_is_unusable_however_low_its_error(toy):
    still = [Episode(w.frames[[0] * 71], w.actions) for w in toy.episodes([70] * 8)]
    notes = Grader(still).grade(toy.clone(good_steps=0))
    assert (notes["grade"], notes["held_out"]["rollout_mse"]) == ("unusable", 0)


def test_a_world_of_one_action_is_not_asked_to_follow_it(toy):
    clone = toy.clone()
    turns = np.full((4, 70), 5)
    firsts = np.stack([walk.frames for walk in toy.episodes([0] * 4)])
    frames = np.concatenate([firsts, clone.rollout(firsts, turns)], 1)
    notes = Grader(list(map(Episode, frames, turns))).grade(clone)
    assert (notes["grade"], notes["held_out"]["shuffled_mse"]) == ("faithful", None)


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [([257, 5, 5], (15, 48)), ([11] * 50 + [70], (3, 8)), ([2] * 9, (1, 1))],
)
def test_short_walks_shorten_the_protocol(lengths, expected):
    assert fit_protocol(lengths) == expected


@pytest.mark.parametrize(
    ("median", "text"), [(3.5, "3.5 steps"), (1, "1 step"), (2e3, "2,000 steps")]
)
def test_the_horizon_keeps_its_half_and_has_a_unit(median, text):
    assert horizon_text({"median": median, "censored": False}) == text
