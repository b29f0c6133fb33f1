"""What is fixed to the lens, against pictures to which a known overlay was added."""

import numpy as np
import pytest
import torch

from worldclone.survey.frontend.fixed_pixels import find_overlay
from worldclone.worlds import make_world

BAR = np.array([200, 40, 90])


@pytest.fixture(scope="module")
def scenery():
    world, rng = make_world("maze3", size=32), np.random.default_rng(0)
    return np.concatenate([world.episode(rng, 100, "explore").frames for _ in range(4)])


def with_bar(frames):
    """Five rows, the half of a sixth, and a weapon."""
    frames = frames.copy()
    frames[:, -6] = (frames[:, -6] + BAR + 1) // 2
    frames[:, -5:] = BAR
    frames[:, -12:, 14:19] = 30
    return frames


def test_a_plain_world_has_none(scenery):
    assert find_overlay(scenery) is None
    assert find_overlay(scenery[:1]) is None


def test_a_bar_with_a_soft_edge_is_drawn_over_other_frames(scenery):
    overlay = find_overlay(with_bar(scenery[::2]))
    drawn = overlay.draw(torch.tensor(scenery[1::2])).numpy()
    assert np.square((drawn / 1.0 - with_bar(scenery[1::2])) / 127.5).mean() < 5e-5
    large = overlay.draw(torch.full((1, 96, 96, 3), 7, dtype=torch.uint8)).numpy()
    assert (large[0, -12:, :30] == BAR).all()
    assert (large[0, :50] == 7).all()


def test_a_read_out_that_changes_is_erased_with_its_bar(scenery):
    frames = with_bar(scenery)
    frames[:, -4:-1, 3:7] = np.random.default_rng(0).integers(256, size=(len(frames), 1, 1, 1))
    overlay = find_overlay(frames)
    erased = overlay.erase(torch.from_numpy(frames))
    assert torch.equal(erased, overlay.erase(torch.from_numpy(scenery)))
    assert np.array_equal(erased[:, :19], scenery[:, :19])


def test_a_border_round_the_picture_leaves_the_picture(scenery):
    frames = np.pad(scenery, ((0, 0), (4, 4), (4, 4), (0, 0)))
    clear = find_overlay(frames).clear()
    assert clear[4:-4, 4:-4].float().mean() > 0.98
    assert clear.sum() == clear[4:-4, 4:-4].sum()
