"""The compiled loops against their counterparts in PyTorch."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from worldclone.models.scene import cpu_renderer
from worldclone.models.scene.decoder import SceneShape, SceneSpec, Texture
from worldclone.models.scene.wall_renderer import WallRenderer
from worldclone.models.scene.walls import Walls, sweep, try_all

ROOM = np.array([[-0.8, -0.8], [0.8, -0.8], [0.8, 0.8], [-0.8, 0.8]])
RINGS = [ROOM, ROOM[::-1] / 5 + 0.3, ROOM[::-1] / 8 - 0.4]


@pytest.fixture(params=[((16, 24), 0.0), ((20, 12), 0.3)])
def scene(request):
    size, shear = request.param
    torch.manual_seed(0)
    textures = (
        Texture(channels=3, length=64, height=8),
        Texture(channels=1, length=128, height=12),
        Texture(channels=1, length=256, height=6, band=0.25),
    )
    scene = WallRenderer(
        SceneSpec(
            size=size, shape=SceneShape(max_walls=16, textures=textures, ground_cells=(8, 24))
        )
    )
    scene.requires_grad_(False)
    for parameter in scene.parameters():
        parameter.normal_(0, 0.15)
    scene.log_heights -= 2
    scene.texture_span.copy_(torch.tensor([-0.1, 0.2]))
    scene.camera.shear.fill_(shear)
    scene.walls.set_rings(RINGS)
    return scene


def test_frames_are_the_pictures_that_training_fits(scene):
    poses = (torch.rand(64, 3) * 2 - 1) * torch.tensor([1, 1, torch.pi])
    for _ in range(2):
        pictures = (scene(poses, scene.view()).permute(2, 1, 3, 0) + 1) * 127.5
        assert pictures.std() > 10
        assert (scene.frames(poses) - pictures.clamp(0, 255)).abs().max() < 0.55
        scene.camera.horizon += 0.1  # what is kept between calls must follow


@pytest.mark.parametrize("detailed", [True, False])
def test_some_rows_are_drawn_as_training_draws_them(scene, detailed):
    poses, view = torch.rand(16, 3) * 2 - 1, scene.view(torch.tensor([1, 7, 8, 14]))
    pictures = (scene(poses, view, detailed).permute(2, 1, 3, 0) + 1) * 127.5
    assert (scene.drawing(view, detailed)(poses) - pictures.clamp(0, 255)).abs().max() < 0.55


def test_drawing_on_a_second_core_changes_no_pixel(scene, monkeypatch):
    monkeypatch.setattr(cpu_renderer, "PIECE_PIXELS", 1000)
    monkeypatch.setattr(cpu_renderer, "THREAD_COLUMNS", 10)
    poses, frames = torch.rand(15, 3) * 2 - 1, []
    for threads in (1, 2):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=threads: count)
        frames.append(scene.frames(poses))
    assert torch.equal(*frames)


def test_poses_far_off_the_map_are_drawn_without_harm(scene):
    poses = torch.tensor([[1e30, 0, 0], [torch.nan, 0, 0], [0, -torch.inf, 1], [0, 0, 0]])
    assert (scene.frames(poses)[3].int() - scene.frames(poses[3:])[0]).abs().max() <= 1


@given(st.integers(0, 10_000))
def test_both_searches_find_the_same_walls_and_corners(seed):
    torch.manual_seed(seed)
    walls = Walls(16).requires_grad_(False)
    walls.set_rings(RINGS)
    headings = torch.rand(8) * 7
    origins, ahead = torch.rand(8, 2) * 2 - 1, torch.stack([headings.cos(), headings.sin()], 1)
    inputs = walls.table()[:2], walls.following[:12], origins, ahead, torch.linspace(-1, 1, 25)
    for dense, swept in zip(try_all(*inputs), sweep(*(x.numpy() for x in inputs)), strict=True):
        np.testing.assert_array_equal(dense, swept)
