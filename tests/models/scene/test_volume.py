"""The volume: its compiled loop against PyTorch."""

import numpy as np
import pytest
import torch

from worldclone.models.scene.decoder import SceneShape, SceneSpec, Texture
from worldclone.models.scene.volume import EXTENT, Volume, march_all
from worldclone.models.scene.volume_marching import march
from worldclone.models.scene.wall_renderer import WallRenderer

SHAPE = SceneShape(
    max_walls=16,
    textures=(Texture(channels=3, length=8, height=4),),
    ground_cells=(4, 4),
    volume_cells=16,
)


def ragged(room):
    """Three levels of random pillars."""
    torch.manual_seed(0)
    volume = Volume(8, 3, room)
    for spans, side in zip(volume.spans.split([64, 256, 1024]), (8, 16, 32), strict=True):
        spans.view(side, side, 2)[1:-2, 1:-2] = torch.randint(9, (side - 3, side - 3, 2))
    volume.voxels.detach().normal_(0, 0.8)
    return volume


@pytest.mark.parametrize("room", [9000, 700], ids=["all pillars fit", "some do not"])
def test_both_marches_give_the_same_picture(room):
    volume = ragged(room)
    rays = torch.rand(5, 2) * 2 + 0.3, torch.randn(5, 7, 2), torch.linspace(0.7, -0.7, 9)
    inputs = volume.pillars(), volume.samples, volume.voxels, *rays, torch.tensor([0.2])
    compiled, plain = march(*inputs), march_all(*inputs)
    assert (compiled - plain).abs().max() < 1e-4 * plain.abs().max()


@pytest.fixture
def scene():
    """A red block that floats over grey ground, 0.65 to 0.975 east of the origin."""
    scene = WallRenderer(SceneSpec(size=(32, 32), shape=SHAPE, volume_levels=1)).requires_grad_(
        False
    )
    scene.log_heights.fill_(np.log(2 * EXTENT / 16))
    volume = scene.volume
    volume.spans.zero_().view(16, 16, 2)[7:9, 12:14] = torch.tensor([1, 3])
    volume.voxels[:] = torch.tensor([1.0, -1, -1, 1])
    return scene


def test_a_block_stands_where_a_pinhole_shows_it(scene):
    ahead, behind = scene.frames(torch.tensor([[0, 0, 0], [0, 0, np.pi]]))
    rows, columns = np.nonzero(ahead[..., 0].numpy() > 190)
    # At a focal length of 16 pixels, its face is 4 pixels to each side and 8 from the horizon up.
    assert np.allclose(
        [rows.min(), rows.max(), columns.min(), columns.max()], [8, 15, 12, 19], atol=1
    )
    assert (behind == 128).all()


def test_poses_far_off_the_map_are_drawn_without_harm(scene):
    poses = torch.tensor([[1e30, 0, 0], [torch.nan, 0, 0], [0, -torch.inf, 1], [0, 0, 0]])
    assert (scene.frames(poses)[3] == scene.frames(poses[3:])[0]).all()
