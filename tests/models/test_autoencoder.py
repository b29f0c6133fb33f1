import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from worldclone.models.autoencoder import CHUNK_STEPS, Autoencoder, AutoencoderSpec
from worldclone.models.cnn import patchify, pixel_shuffle

TEMPORAL = {"width": 8, "layers": 2, "heads": 2, "hidden": 8, "window": 3, "sees_actions": True}
REACH = 4
STRIPS = {"read": 3, "drawn": 5, "blocks": 1} | dict.fromkeys(
    ("channels", "width", "hidden", "code", "basis"), 8
)
CNNS = [{"grid": 4, "channels": (8, 8), "blocks": blocks, "hidden": 8} for blocks in (0, 1)]


def build(size=(6, 6), temporal=TEMPORAL, cnn=STRIPS):
    torch.manual_seed(0)
    spec = AutoencoderSpec(size=size, actions=3, latent=5, features=16, cnn=cnn, temporal=temporal)
    model = Autoencoder(spec).eval().requires_grad_(False)
    for parameter in model.parameters():  # a new block is the identity, which would hide any leak
        parameter.normal_(std=0.3)
    return model


def walk(length, size=(6, 6)):
    frames = torch.randint(256, (2, length, *size, 3), dtype=torch.uint8)
    return frames, torch.randint(3, (2, length - 1))


def moved(before, after):
    return (before != after).any(2).any(0).nonzero().flatten().tolist()


@pytest.mark.parametrize(("temporal", "reach"), [(TEMPORAL, REACH), (None, 0)])
def test_a_frame_moves_only_its_own_latent_and_those_within_reach(temporal, reach):
    model, (frames, actions) = build(temporal=temporal), walk(12)
    before = model.encode(frames, actions)
    frames[:, 3] = 255 - frames[:, 3]
    assert moved(before, model.encode(frames, actions)) == list(range(3, 4 + reach))


@pytest.mark.parametrize(("sees", "expected"), [(True, [4, 5, 6, 7, 8]), (False, [])])
def test_an_action_counts_from_the_frame_that_it_leads_into(sees, expected):
    model, (frames, actions) = build(temporal=TEMPORAL | {"sees_actions": sees}), walk(12)
    before = model.encode(frames, actions)
    actions[:, 3] = (actions[:, 3] + 1) % 3
    assert moved(before, model.encode(frames, actions)) == expected


def test_a_long_walk_has_no_seams():
    model, (frames, actions) = build(), walk(CHUNK_STEPS + 10)
    model.chunk = 50
    start = CHUNK_STEPS - 10
    piece = model.encode(frames[:, start:], actions[:, start:])
    whole = model.encode(frames, actions)
    torch.testing.assert_close(whole[:, start + REACH + 1 :], piece[:, REACH + 1 :])


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([STRIPS, *CNNS]))
def test_any_frame_size_comes_back(height, width, cnn):
    model = build((height, width), cnn=cnn)
    frames = model.decode(model.encode(*walk(1, (height, width)))[:, 0])
    assert (frames.shape, frames.dtype) == ((2, height, width, 3), torch.uint8)


def test_patches_are_those_of_a_strided_convolution():
    grid, kernel = torch.randn(2, 4, 6, 3), torch.randn(5, 2, 2, 3)
    expected = torch.conv2d(grid.permute(0, 3, 1, 2), kernel.permute(0, 3, 1, 2), stride=2)
    patches = patchify(grid, 2)
    torch.testing.assert_close(patches @ kernel.flatten(1).T, expected.permute(0, 2, 3, 1))
    assert torch.equal(pixel_shuffle(patches, 2), grid)
