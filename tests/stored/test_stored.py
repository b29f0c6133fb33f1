"""Files that a released version wrote open, whole, and give what they gave then."""

from pathlib import Path

import numpy as np
import pytest
import torch

import worldclone

STORED = Path(__file__).parent


@pytest.mark.parametrize("path", sorted(STORED.glob("*/recording")), ids=lambda p: p.parent.name)
def test_recordings(path):
    recording, expected = worldclone.Recording(path), np.load(path.parent / "expected.npz")
    assert [len(episode) for episode in recording] == [20, 20]
    for name in ("frames", "actions", "poses"):
        assert np.array_equal(getattr(recording[0], name), expected[name])


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("*/*.safetensors")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_clones(path):
    expected = np.load(path.parent / "expected.npz")
    frames = worldclone.load(path).rollout(expected["frames"][None, :15], expected["actions"][None])
    assert np.abs(frames.astype(int) - expected[path.stem]).mean() < 1


@pytest.mark.parametrize("latents", [np.zeros((2, 5)), np.full(4, np.nan)])
def test_bad_latents_are_refused(latents):
    with pytest.raises(worldclone.InputError, match=r"shape \(\.\.\., 4\)"):
        worldclone.load(STORED / "1/survey.safetensors").decode(latents)


@pytest.mark.parametrize("path", sorted(STORED.glob("2/*.safetensors")), ids=lambda p: p.stem)
def test_a_default_of_float64_changes_no_frame(path, request):
    expected = np.load(path.parent / "expected.npz")
    clip = expected["frames"][None, :4], expected["actions"][None, :8]
    usual = worldclone.load(path).rollout(*clip)
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    assert np.array_equal(worldclone.load(path).rollout(*clip), usual)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda clone: clone.codec.scene.walls.following[2].fill_(1 << 40),
        lambda clone: clone.codec.scene.walls.following[2].fill_(-1),
        lambda clone: clone.codec.scene.walls.following[-1].fill_(0),
        lambda clone: clone.codec.scene.walls.following[0].fill_(0),
        lambda clone: clone.starts.actions[0].fill_(3),
        lambda clone: clone.info.actions.append(7),
    ],
)
def test_an_index_out_of_range_is_refused(spoil, tmp_path):
    spoil(clone := worldclone.load(STORED / "2/survey.safetensors"))
    clone.save(tmp_path / "clone.safetensors")
    with pytest.raises(worldclone.InputError, match="damaged"):
        worldclone.load(tmp_path)


def test_any_spans_of_a_volume_stay_within_its_voxels():
    volume = worldclone.load(STORED / "2/volume.safetensors").codec.scene.volume
    volume.spans.random_(256, generator=torch.Generator().manual_seed(0))
    low, high, zero = volume.pillars().T
    rows = torch.stack([zero + low, zero + high])[:, low < high]
    assert 0 <= rows.min() < rows.max() <= len(volume.voxels)
