"""Shared by all tests: seeded property tests, and a toy world whose perfect clone is known."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import settings

from worldclone.clone import Clone, CloneInfo
from worldclone.data.episode import Episode
from worldclone.data.writer import write_recording
from worldclone.models.parts import Codec, Config, Dynamics

settings.register_profile("suite", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("suite")

# The toy world: a square room of whole-numbered places, whose frame is one colour that spells
# the pose. Actions 3, 5 and 8 go forward, left and right.
SIDE = 8
ACTIONS = [3, 5, 8]
COLOUR_STEP = np.array([32, 32, 64])
WAYS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


def _toy_step(places, indices):
    """(B, 3) as x, y, quarter turns, and (B,) → (B, 3)."""
    position = places[:, :2] + WAYS[places[:, 2]] * (indices == 0)[:, None]
    turns = (places[:, 2] + np.array([0, 1, -1])[indices]) % 4
    return np.column_stack([position.clip(0, SIDE - 1), turns])


def _toy_frames(places, size):
    return np.tile((places * COLOUR_STEP).astype(np.uint8)[:, None, None], (1, *size, 1))


def _toy_latents(places):
    return torch.tensor(np.concatenate([places[..., :2], WAYS[places[..., 2]]], -1)).float()


def _toy_places(latents):
    latents = latents.cpu().numpy()
    return np.column_stack([latents[:, :2].round(), (latents[:, 2:] @ WAYS.T).argmax(1)]).astype(
        int
    )


def toy_episodes(lengths, seed=0, size=(4, 4), poses=True):
    rng = np.random.default_rng(seed)
    for steps in lengths:
        indices = rng.choice(3, steps, p=[0.6, 0.2, 0.2])
        walk = [rng.integers([SIDE, SIDE, 4])[None]]
        for index in indices:
            walk.append(_toy_step(walk[-1], index[None]))
        places = np.concatenate(walk)
        # The true frame is mirrored, scaled and shifted, as it is for a real survey.
        true = places * [-0.25, 0.25, -np.pi / 2] + [3, 1, np.pi]
        yield Episode(
            _toy_frames(places, size), np.array(ACTIONS)[indices], true if poses else None
        )


class ToyCodec(Codec):
    def __init__(self, size, sure):
        super().__init__(Config())
        self.size, self.sure = size, sure

    def encode(self, frames, actions):
        return _toy_latents(frames[:, :, 0, 0].cpu().numpy() // COLOUR_STEP)

    def context(self, frames, actions):
        sure = None if self.sure is None else torch.full((len(frames),), self.sure)
        return self.encode(frames, actions), sure

    def decode(self, latents):
        return torch.from_numpy(_toy_frames(_toy_places(latents), self.size))


class ToyChart(NamedTuple):
    free: np.ndarray
    origin: tuple[float, float]
    cell: float
    visits: np.ndarray
    paths: np.ndarray


class ToyDynamics(Dynamics):
    """Exact for `good_steps`, and then it stands still."""

    def __init__(self, good_steps):
        super().__init__(Config())
        self.good_steps = good_steps

    def start(self, latents, actions, seed):
        return {"latent": latents[:, -1], "age": torch.zeros(len(latents))}

    def step(self, state, action):
        latent = state["latent"]
        if state["age"][0] < self.good_steps:
            latent = _toy_latents(_toy_step(_toy_places(latent), action.cpu().numpy()))
        return {"latent": latent, "age": state["age"] + 1}

    def chart(self):
        free = np.pad(np.ones((SIDE, SIDE), bool), 1)
        paths = np.array([[0, 0], [0, 5], [np.nan, np.nan], [2, 2], [7, 2]])
        return ToyChart(free, (-1.5, -1.5), 1.0, free * np.arange(SIDE + 2), paths)


def toy_clone(method="survey", good_steps=np.inf, size=(4, 4), sure=None, **info):
    known = {"dynamics": "motion", "preset": "tiny", "seed": 0, "settings": {}, "episodes": []}
    described = CloneInfo(method=method, size=size, actions=ACTIONS, **(known | info))
    return Clone(ToyCodec(size, sure), ToyDynamics(good_steps), described).to("cpu")


@pytest.fixture
def toy(tmp_path):
    """`toy.episodes(lengths)`, `toy.recording(lengths)` and `toy.clone()`."""

    def recording(lengths, name="held-out", source=None, **options):
        return write_recording(tmp_path / name, toy_episodes(lengths, **options), source)

    return SimpleNamespace(episodes=toy_episodes, recording=recording, clone=toy_clone)
