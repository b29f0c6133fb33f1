"""Continuous actions and odd frame sizes, from the user's files to a rollout."""

import numpy as np
import pytest

import worldclone
from worldclone import Episode, InputError
from worldclone.data.writer import write_recording

SIZE = (7, 13)


def save_walks(folder, seed, count, vectors=True):
    """A lamp. An action's first part, which is far from 0, sets the next frame's brightness."""
    rng = np.random.default_rng(seed)
    folder.mkdir()
    for index in range(count):
        levels = rng.random(71)
        actions = np.column_stack([500 + 100 * levels[1:], np.zeros(70)])
        frames = np.tile(levels[:, None, None, None], (1, 3, *SIZE))
        np.savez(
            folder / f"{index}.npz", obs=frames, action=actions if vectors else levels[1:] > 0.5
        )
    return worldclone.import_data(folder, f"{folder}-imported")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors")
    return save_walks(folder / "train", 0, 20), save_walks(folder / "test", 1, 2)


def test_a_clone_learns_what_a_vector_does(data, tmp_path):
    steps = {"schedule": {"steps": 100, "learning_rate": 0.01}}
    config = {"autoencoder": steps, "direct": steps}
    worldclone.train(data[0], tmp_path, preset="tiny", config=config)
    clone, facts = worldclone.load(tmp_path), worldclone.inspect(tmp_path)
    assert (clone.info.method, clone.info.size, facts["action_shape"]) == ("grwm", SIZE, [2])
    assert "no action moves" in clone.info.notes["reason"]
    assert facts["held_out"]["rollout_mse"] < facts["held_out"]["mean_frame_mse"] / 4
    results = worldclone.evaluate(clone, data[1], windows=4)
    assert results["clones"][0]["rollout_mse"]["mean"] < facts["held_out"]["mean_frame_mse"] / 4
    assert worldclone.rollout(clone, data[1], tmp_path / "film.mp4", steps=2).exists()

    frames = data[1][0].frames[None, :1]
    for actions in (np.zeros((1, 4), int), np.zeros((1, 4, 3)), np.full((1, 4, 2), np.nan)):
        with pytest.raises(InputError, match="Give finite floats of shape"):
            clone.rollout(frames, actions)
    with pytest.raises(InputError, match=r"single numbers, and those of .* vectors of 2"):
        worldclone.evaluate(clone, save_walks(tmp_path / "numbers", 2, 1, vectors=False))


@pytest.mark.parametrize(("method", "dynamics"), [("grwm", "vd"), ("vae", "df"), ("vae", "sd")])
def test_diffusion_steps_by_vectors_too(data, tmp_path, method, dynamics):
    config = {"grwm": {"temporal": {"sees_actions": True}}}
    options = {"method": method, "dynamics": dynamics, "config": config, "check": False}
    clone = worldclone.train(data[0], tmp_path, preset="tiny", **options)
    frames, actions = data[1][0].frames[None, :3], data[1][0].actions[None, :4]
    assert clone.rollout(frames, actions).shape == (1, 2, *SIZE, 3)
    state = clone.start(frames, actions[:, :2])
    one, other = (clone.step(state, [[level, 0]]).latent for level in (500, 600))
    assert np.isfinite(one).all()
    assert not np.allclose(one, other)


def test_plain_episodes_hold_vectors_of_one_width(data, tmp_path):
    episode = data[0][0]
    np.savez(tmp_path / "0.npz", frames=episode.frames, actions=episode.actions.astype(">f8"))
    assert worldclone.Recording(tmp_path)[0].fingerprint() == episode.fingerprint()
    spread = worldclone.inspect(tmp_path)["action_vectors"]
    assert spread["max"] == [episode.actions.max(), 0]
    for actions, words in (
        (episode.actions[:, :1], "vectors of 1"),
        (episode.actions + np.nan, "NaN"),
    ):
        np.savez(tmp_path / "1.npz", frames=episode.frames, actions=actions)
        with pytest.raises(InputError, match=rf"1\.npz: .*{words}"):
            worldclone.Recording(tmp_path)
    with pytest.raises(InputError, match="kind of action differs"):
        write_recording(tmp_path / "mixed", [episode, Episode(episode.frames, np.arange(70))])


def test_data_that_numbers_its_names_otherwise_is_refused(toy):
    clone = toy.clone(action_names=["forward", "left", "right"])
    data = toy.recording([70], source={"action_names": ["forward", "right"]})
    with pytest.raises(InputError, match=r"'right' is number 1.*--names.*forward,left,right"):
        worldclone.evaluate(clone, data)
