import numpy as np
import pytest

from worldclone.data.errors import InputError
from worldclone.worlds import make_world, views
from worldclone.worlds.blocks import Block, Scene

COLOURS = np.eye(3)


def scene_of(grid):
    faces = [np.full((2, 2, 3), colour) for colour in COLOURS]
    return Scene(grid, [Block(face, face) for face in faces], (0, 0, 0), (0, 0, 0))


@pytest.mark.parametrize("shape", [(30, 20, 6), (4, 40, 3), (5, 5, 30)])
def test_the_high_view_is_that_of_a_pitched_pinhole_camera_and_crops_nothing(shape):
    places = (np.array([[0, 0, 1], [1, 0.5, 0], [0.5, 1, 0.5]]) * np.subtract(shape, 1)).astype(int)
    grid = np.zeros(shape, int)
    grid[tuple(places.T)] = 1, 2, 3
    picture = views.high_view(scene_of(grid), 200).astype(int)

    points = places[:, [1, 0, 2]]
    eye = views.viewpoint(np.concatenate([points + corner for corner in np.ndindex(2, 2, 2)]))
    x, y, z = (points + 0.5 - eye).T
    level = (x + 1j * y) * np.exp(-1j * views.HEADING)
    pitched = (level.real + 1j * z) * np.exp(1j * views.PITCH)
    focal = 100 / np.tan(np.radians(views.FIELD_OF_VIEW / 2))
    expected = 99.5 - focal * np.column_stack([pitched.imag, level.imag]) / pitched.real[:, None]
    for channel in range(3):
        seen = np.argwhere(3 * picture[..., channel] > picture.sum(2) + 150)
        assert seen.mean(0) == pytest.approx(expected[channel], abs=1)
    drawn = np.argwhere(picture.min(2) < 250)
    assert 180 < np.ptp(drawn, axis=0).max() < 198


def test_the_map_lies_over_the_extent_with_north_up(tmp_path):
    (tmp_path / "maze.txt").write_text("3333\n3..3\n3.33\n3.33\n3333\n")  # yellow walls
    world = make_world(tmp_path / "maze.txt")
    picture = world.top_down(50)
    assert picture.shape == (50, 40, 3)
    assert world.floor.extent == (0, 4, 0, 5)
    assert np.array_equal(picture[1::10, 1::10, 0] > 90, world.floor.walls[::-1])


def test_a_bare_plan_shows_the_floor_the_walls_beside_it_and_nothing_beyond():
    walls = np.array([[1, 1, 1, 1], [1, 0, 1, 1], [1, 1, 1, 1]], bool)
    wall, floor, _, beyond = views.top_view(views.plan_model(walls, 3), (3, 4))[1, :, 0]
    assert wall < floor < beyond == 255


@pytest.mark.parametrize("view", ["overview", "top_down"])
def test_a_huge_picture_is_refused(view):
    with pytest.raises(InputError, match="2,048"):
        getattr(make_world("maze3"), view)(100_000)
