"""Small clones, trained once for all the apps."""

import numpy as np
import pytest

import worldclone
from worldclone.clone import Starts
from worldclone.data.episode import Episode
from worldclone.data.writer import write_recording

BRIEF = {"schedule": {"steps": 4}}


@pytest.fixture(scope="session")
def maze_data(tmp_path_factory):
    """The actions are in an unusual order, so that nothing can pass by assuming one."""
    folder = tmp_path_factory.mktemp("maze") / "data"
    return worldclone.record(
        "maze3", folder, episodes=40, steps=100, size=32, moves="right,forward,left"
    )


@pytest.fixture(scope="session")
def survey_path(maze_data):
    folder = maze_data.path.with_name("survey")
    worldclone.train(maze_data, folder, method="survey", preset="tiny", check=False)
    return folder


@pytest.fixture(scope="session")
def survey(survey_path):
    return worldclone.load(survey_path)


@pytest.fixture(scope="session")
def diffusion(maze_data):
    """Its pictures are noise, but its states have a cache and a random stream."""
    config = {"backbone": {"layers": 1}, "diffusion": {"sampling_steps": 1, "temperature": 1.0}}
    folder = maze_data.path.with_name("vae")
    return worldclone.train(
        maze_data,
        folder,
        method="vae",
        dynamics="df",
        preset="tiny",
        size=16,
        config=config,
        check=False,
    )


@pytest.fixture(scope="session")
def steered(maze_data):
    """Continuous actions: a turn to the right, and a speed."""
    vectors = np.array([[0.5, 0], [0, 2], [-0.5, 0]], np.float32)
    episodes = (Episode(walk.frames, vectors[walk.actions]) for walk in maze_data[:8])
    data = write_recording(maze_data.path.with_name("vectors"), episodes)
    config = {"autoencoder": BRIEF, "direct": BRIEF}
    folder = data.path.with_name("steered")
    return worldclone.train(
        data, folder, method="vae", preset="tiny", size=8, config=config, check=False
    )


@pytest.fixture
def room(toy):
    """The toy world's perfect clone, without a map, and with a few places to start from."""
    clone = toy.clone("grwm", action_names=[])
    clone.dynamics.chart = None
    walks = list(toy.episodes([0] * 16))
    frames, none = np.stack([walk.frames for walk in walks]), np.zeros((16, 0), int)
    latents = clone.start(frames, none).tensors["latent"][:, None]
    clone.starts = Starts(latents, latents.new_zeros(16, 0).long())
    return clone
