"""The Clone interface and its file, on a small trained clone."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import worldclone
from worldclone import InputError

ACTIONS = [-1, 4, 9]
RANDOM = np.random.default_rng(0)
FRAMES = RANDOM.integers(0, 256, (3, 9, 6, 10, 3), np.uint8)
MOVES = RANDOM.choice(ACTIONS, (3, 14))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for index, frames in enumerate(FRAMES):
        np.savez(folder / f"{index}.npz", frames=frames, actions=MOVES[index, :8])
    config = {stage: {"schedule": {"steps": 4}} for stage in ("autoencoder", "diffusion", "direct")}
    config["diffusion"]["temperature"] = 1.0
    options = {"method": "grwm", "preset": "tiny", "config": config}
    return {
        name: (worldclone.train(folder, folder / name, dynamics=name, **options), folder / name)
        for name in ("df", "direct")
    }


@pytest.fixture(params=["df", "direct"])
def clone(runs, request):
    return runs[request.param][0]


@pytest.fixture(scope="module")
def file(runs):
    return runs["df"][1] / "clone.safetensors"


@pytest.mark.parametrize("context", [1, 2, 9])
def test_stepping_equals_running_equals_a_rollout(clone, context):
    frames, future = FRAMES[:, :context], MOVES[:, context - 1 :]
    state = first = clone.start(frames, MOVES[:, : context - 1])
    stepped = []
    for action in future.T:
        state = clone.step(state, action)
        stepped.append(state.latent)
    latents, _ = clone.run(first, future)  # `first` must be untouched by the steps
    np.testing.assert_array_equal(latents, np.stack(stepped, 1))
    np.testing.assert_array_equal(clone.rollout(frames, MOVES), clone.decode(latents))


def test_walkers_can_be_picked_and_branched(clone):
    state, rows = clone.start(FRAMES, MOVES[:, :8]), [2, 0, 2]
    whole, _ = clone.run(state, MOVES)
    picked, _ = clone.run(state[rows], MOVES[rows])
    np.testing.assert_allclose(picked, whole[rows], atol=1e-4)


def test_the_seed_fixes_the_sampling_noise(runs):
    clone = runs["df"][0]
    a, b, c = (clone.run(clone.start(FRAMES, MOVES[:, :8], s), MOVES)[0] for s in (1, 1, 2))
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


def test_larger_frames_and_empty_futures_keep_their_shape(clone):
    large = FRAMES.repeat(2, 2).repeat(2, 3)
    assert clone.rollout(large, MOVES).shape == (3, 6, 12, 20, 3)
    assert clone.rollout(FRAMES, MOVES[:, :8]).shape == (3, 0, 6, 10, 3)
    np.testing.assert_array_equal(*(clone.encode(f, MOVES[:, :8]) for f in (large, FRAMES)))


@pytest.mark.parametrize(
    ("frames", "actions", "message"),
    [
        (FRAMES / 255, MOVES, "frames: they are float64"),
        (FRAMES[0], MOVES, "frames: .* shape"),
        (FRAMES[:, :0], MOVES, "frames: .* shape"),
        (FRAMES.swapaxes(2, 3), MOVES, "frames: .* aspect"),
        (FRAMES, MOVES[:, :7], "actions: the shape"),
        (FRAMES, MOVES[:2], "actions: the shape"),
        (FRAMES, MOVES * 1.0, "actions: they are float64"),
        (FRAMES, np.full_like(MOVES, 5), "never saw action 5"),
        (FRAMES, np.full_like(MOVES, 99), "never saw action 99"),
    ],
)
def test_bad_arrays_are_refused(runs, frames, actions, message):
    with pytest.raises(InputError, match=message):
        runs["df"][0].rollout(frames, actions)


def test_the_file_gives_the_same_clone_and_leaves_the_random_state(runs):
    for clone, folder in runs.values():
        before = torch.get_rng_state()
        loaded = worldclone.load(folder)
        assert torch.equal(torch.get_rng_state(), before)
        assert loaded.info == clone.info
        np.testing.assert_array_equal(loaded.rollout(FRAMES, MOVES), clone.rollout(FRAMES, MOVES))
        with pytest.raises(InputError, match="already exists"):
            loaded.save(folder / "clone.safetensors")


@given(share=st.floats(0, 0.999), cut=st.booleans())
def test_a_cut_file_or_a_changed_weight_is_refused(file, share, cut):
    content = bytearray(file.read_bytes())
    if cut:
        del content[int(share * len(content)) :]
    else:
        weights = len(content) - 8 - int.from_bytes(content[:8], "little")
        content[-1 - int(share * weights)] ^= 1
    damaged = file.with_name("damaged")
    damaged.write_bytes(content)
    with pytest.raises(InputError, match="damaged, or not a clone"):
        worldclone.load(damaged)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "Upgrade worldclone"),
        ({"codec": {"kind": "os.system", "spec": {}}}, "not a clone"),
        ({"info": {}}, "not a clone"),
        (None, "not a clone"),
    ],
)
def test_a_foreign_header_is_refused(file, tmp_path, change, message):
    with safe_open(file, "pt") as stored:
        header = json.loads(stored.metadata()["worldclone"])
    metadata = change and {"worldclone": json.dumps(header | change)}
    save_file(load_file(file), tmp_path / "other", metadata)
    with pytest.raises(InputError, match=message):
        worldclone.load(tmp_path / "other")


@given(choice=st.integers(0, 10**6), change=st.integers(1, 9))
def test_one_changed_digit_of_the_header_is_refused(file, choice, change):
    content = bytearray(file.read_bytes())
    header = content[: 8 + int.from_bytes(content[:8], "little")]
    # The last digits of a long fraction may spell the same float.
    digits = [m.start() for m in re.finditer(rb"(?<!\d{12})\d", header) if m.start() >= 8]
    place = digits[choice % len(digits)]
    content[place] = ord("0") + (content[place] - ord("0") + change) % 10
    file.with_name("changed").write_bytes(content)
    with pytest.raises(InputError, match=r"damaged|format version"):
        worldclone.load(file.with_name("changed"))


def test_a_state_is_taken_by_its_own_clone_alone(runs):
    (clone, folder), (other, _) = runs.values()
    state = clone.spawn(3)
    assert isinstance(state, worldclone.CloneState)
    np.testing.assert_array_equal(worldclone.load(folder).decode(state), clone.decode(state))
    for use in (
        lambda: other.step(state, MOVES[:, 0]),
        lambda: other.run(state[:], MOVES),
        lambda: other.decode(state),
        lambda: clone.step(state.latent, MOVES[:, 0]),
        lambda: worldclone.CloneState.join([state, other.spawn()]),
    ):
        with pytest.raises(InputError, match=r"another clone|ndarray|of 2 clones"):
            use()


def test_candidates_take_the_shapes_of_start():
    stored = Path(__file__).parent / "stored/2"
    clone = worldclone.load(stored / "survey.safetensors")
    episode = worldclone.Recording(stored / "recording")[0]
    frames, actions = episode.frames[:4].reshape(2, 2, *episode.frames.shape[1:]), episode.actions
    actions = actions[[0, 2], None]
    both, second = clone.candidates(frames, actions), clone.candidates(frames[1], actions[1])
    np.testing.assert_array_equal(both.latent[both.clips == 1], second.latent)
    best = np.unique(both.clips, return_index=True)[1]
    np.testing.assert_array_equal(both.latent[best], clone.start(frames, actions).latent)
    with pytest.raises(InputError, match=r"of shape \(2,\). Give integers of shape \(2, 1\)"):
        clone.candidates(frames, actions[:, 0])


def test_a_missing_clone_is_refused(tmp_path):
    with pytest.raises(InputError, match="no such clone"):
        worldclone.load(tmp_path)
