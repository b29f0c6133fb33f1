import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from worldclone.data.errors import InputError
from worldclone.worlds.blocks import Block, Camera, Scene
from worldclone.worlds.raycast import BOTTOM_LIGHT, SAMPLE_ROWS, SIDE_LIGHTS, TOP_LIGHT

SKY = (0.2, 0.4, 1.0)
RED, GREEN = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0)


def plain(colour):
    return np.full((8, 8, 3), colour)


def intersect_boxes(grid, colours, camera, eye):
    """The same picture by another method: every sample's ray against every block."""
    height, width = camera.size
    focal = height / 2 / np.tan(np.radians(camera.field_of_view / 2))
    row, column, sample = np.mgrid[:height, :width, :4]
    right = (column + (sample + 0.5) / 4 - width / 2) / focal
    up = (height / 2 - row - np.array(SAMPLE_ROWS)[sample]) / focal
    up -= np.tan(np.radians(camera.look_down))
    cos, sin = np.cos(eye[3]), np.sin(eye[3])
    rays = np.stack([cos + right * sin, sin - right * cos, up], -1).reshape(-1, 3)
    y, x, z = np.nonzero(grid)
    faces = (np.stack([x, y, z], 1) + np.array([0, 1])[:, None, None, None] - eye[:3]) / rays[
        :, None
    ]
    enter, leave = faces.min(0), faces.max(0).min(2)
    depth = np.where((enter.max(2) < leave) & (enter.max(2) > 0), enter.max(2), np.inf)
    each, box = np.arange(len(rays)), depth.argmin(1)
    axis = enter[each, box].argmax(1)
    light = np.array([*SIDE_LIGHTS, TOP_LIGHT, BOTTOM_LIGHT])[2 * axis + (rays[each, axis] > 0)]
    seen = colours[grid[y, x, z][box] - 1, axis // 2] * light[:, None] / 64
    samples = np.where(np.isfinite(depth.min(1))[:, None], seen, SKY)
    return 255 * samples.reshape(height, width, 4, 3).mean(2)


@given(seed=st.integers(0, 10_000), height=st.integers(8, 21), width=st.integers(8, 21))
def test_any_pile_of_blocks_looks_as_a_brute_force_ray_tracer_sees_it(seed, height, width):
    rng = np.random.default_rng(seed)
    grid = rng.integers(1, 4, (6, 5, 4)) * (rng.random((6, 5, 4)) < 0.25)
    eye = rng.uniform(0, [5, 6, 6, 7])  # sometimes above all blocks
    grid[int(eye[1]), int(eye[0]), min(int(eye[2]), 3)] = 0
    colours = rng.random((3, 2, 3))
    camera = Camera((height, width), rng.uniform(50, 100), rng.uniform(-20, 40))
    scene = Scene(grid, [Block(plain(side), plain(top)) for side, top in colours], SKY, SKY)
    frame = scene.render(camera, eye[None])[0]
    assert np.abs(frame - intersect_boxes(grid, colours, camera, eye)).max() < 2


def facing(front, distance, side):
    """The view of one block that fills the frame, with a green wall behind it."""
    grid = np.zeros((3, distance + 3, 3), int)
    grid[1, distance, 1], grid[:, -1] = 1, 2
    scene = Scene(grid, [Block(front, front), Block(plain(GREEN), plain(GREEN))], SKY, SKY)
    camera = Camera((side, side), 2 * np.degrees(np.arctan(0.5 / distance)))
    return scene.render(camera, np.array([[0, 1.5, 1.5, 0]]))[0] / (255 * SIDE_LIGHTS[1] / 64)


def test_textures_stand_upright_and_holes_show_what_is_behind():
    leaves = np.concatenate([plain(RED), np.ones((8, 8, 1))], 2)
    leaves[:2, :, 3] = 0
    frame = facing(leaves, distance=4, side=16)
    assert frame[:4] == pytest.approx(np.broadcast_to(GREEN, (4, 16, 3)), abs=0.01)
    assert frame[4:] == pytest.approx(np.broadcast_to(RED, (12, 16, 3)), abs=0.01)


def test_detail_finer_than_a_pixel_blends_to_its_mean():
    checks = np.indices((8, 8)).sum(0)[..., None] % 2 * np.ones(3)
    assert np.ptp(facing(checks, distance=4, side=8)) > 0.99
    assert facing(checks, distance=4, side=1) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("heading", [0, 0.5, 2, 4.2])
def test_a_plant_is_two_sheets_on_the_diagonals(heading):
    grid = np.zeros((9, 9, 1), int)
    grid[4, 4] = 1
    scene = Scene(grid, [Block(plain(RED), plain(GREEN), crossed=True)], SKY, SKY)
    ahead, right = np.exp(1j * heading), np.exp(1j * heading) / 1j
    eye = 4.5 + 4.5j - 3 * ahead
    frame = scene.render(Camera((64, 64), 60), np.array([[eye.real, eye.imag, 0.5, heading]]))[0]
    focal, red = 32 / np.tan(np.pi / 6), frame[..., 2] < 128
    corners = np.array([4 + 4j, 4 + 5j, 5 + 4j, 5 + 5j]) - eye
    columns = 32 + focal * (corners / right).real / (corners / ahead).real
    assert np.flatnonzero(red[32])[[0, -1]] + [0, 1] == pytest.approx(np.sort(columns)[::3], abs=1)
    assert red[:, 32].sum() == pytest.approx(focal / 3, abs=2)  # as far as the cell's middle


def test_thin_rails_do_not_vanish_with_distance():
    rails = np.concatenate([plain(RED), np.zeros((8, 8, 1))], 2)
    rails[::4, :, 3] = 1
    assert facing(rails, distance=4, side=2)[..., 0].mean() == pytest.approx(0.25, abs=0.1)


def test_an_eye_that_is_not_finite_is_refused():
    scene = Scene(np.ones((1, 1, 1), int), [Block(plain(RED), plain(RED))], SKY, SKY)
    with pytest.raises(InputError, match="finite"):
        scene.render(Camera((8, 8), 60), np.array([[0.5, 0.5, 2, np.nan]]))
