import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from worldclone.data.errors import InputError
from worldclone.worlds import make_world
from worldclone.worlds.floor import Pose
from worldclone.worlds.maze import WALL_STYLES, generate


@given(cells=st.sampled_from([3, 9]), seed=st.integers(0, 10_000))
def test_generated_mazes_are_closed_and_connected(cells, seed):
    floor = np.array([list(row) for row in generate(cells, np.random.default_rng(seed))]) == "."
    assert floor.shape == (cells + 2, cells + 2)
    assert floor[1:-1, 1:-1].sum() == floor.sum() < cells**2
    assert ndimage.label(floor)[1] == 1


def test_stepping_gives_the_bytes_of_the_episode_and_the_map_seed_changes_them():
    episode = make_world("maze9", size=(15, 22)).episode(np.random.default_rng(1), 60, "explore")
    again = make_world("maze9", size=(15, 22))
    frames = [again.reset(np.random.default_rng(1)), *map(again.step, episode.actions)]
    assert episode.frames.shape == (61, 15, 22, 3)
    assert np.array_equal(frames, episode.frames)
    other = make_world("maze9", size=(15, 22), map_seed=1)
    assert other.describe()["plan"] != again.describe()["plan"]
    assert not np.array_equal(other.render(episode.poses), episode.frames)


def test_the_camera_sees_a_drawing_the_right_way_round(tmp_path):
    path = tmp_path / "room.txt"
    path.write_text("#0#\n1.2\n#3#\n")
    world = make_world(path, size=32)
    colours = np.array([colour for colour, _, _ in WALL_STYLES[:4]])
    colours /= np.linalg.norm(colours, axis=1, keepdims=True)
    # Looking into each corner, with the walls that lie to the left and to the right.
    for degrees, expected in {45: [0, 2], 135: [1, 0], 225: [3, 1], 315: [2, 3]}.items():
        world.place(Pose(1.5, 1.5, np.radians(degrees)))
        frame = world.observe()[8:24]
        halves = [frame[:, :16].mean((0, 1)), frame[:, 16:].mean((0, 1))]
        assert [(colours @ half).argmax() for half in halves] == expected


@pytest.mark.parametrize("action", [-1, 3, 0.5])
def test_an_unknown_action_is_refused(action):
    with pytest.raises(InputError, match="0 to 2"):
        make_world("maze3").step(action)
