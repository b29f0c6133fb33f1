import sys
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing import get_context
from types import SimpleNamespace

import numpy as np
import pytest

from worldclone.worlds import make_world
from worldclone.worlds.floor import Pose
from worldclone.worlds.memory_maze import _draw_map

pytestmark = pytest.mark.skipif(not find_spec("memory_maze"), reason="needs memory-maze")

MOVES = ["noop", "forward", "left", "right", "forward-left", "forward-right"]  # the package's order


@pytest.fixture(scope="module")
def world():
    made = make_world("memory-maze-9", size=32, map_seed=3, moves=MOVES)
    yield made
    made.close()


@pytest.fixture(scope="module")
def package(world):
    """A short run of the untouched package on the same seed, and where its walker was."""
    from memory_maze import tasks

    env = tasks.memory_maze_9x9(
        seed=3, camera_resolution=32, target_color_in_image=False, global_observables=True
    )
    actions = [1, 1, 4, 4, 2, 2, 2, 0, 1, 1, 5, 3, 1, 1, 1, 1]
    seen = [env.reset().observation, *(env.step(action).observation for action in actions)]
    env.physics.free()
    places = np.array([each["agent_pos"] for each in seen]) * 2 - 9  # from cells to metres
    headings = [np.arctan2(*each["agent_dir"][::-1]) for each in seen]
    return SimpleNamespace(
        actions=actions,
        frames=np.array([each["image"] for each in seen]),
        poses=np.column_stack([places, headings]),
        layout=seen[0]["maze_layout"],
    )


def test_the_map_and_the_frames_are_those_of_the_package(world, package):
    assert np.array_equal(~world.floor.walls[1:-1, 1:-1], package.layout)
    difference = np.abs(world.render(package.poses).astype(int) - package.frames)
    assert difference.mean() < 0.2  # its ball bobs by a fraction of a millimetre


def test_physics_follows_the_package_and_starts_afresh(world, package, monkeypatch):
    monkeypatch.setattr(world, "settings", replace(world.settings, physics=True))
    runs = []
    for _ in range(2):
        world.place(Pose(*package.poses[0]))
        runs.append([(world.step(action), world.pose)[1] for action in package.actions])
    assert runs[0] == runs[1]
    assert np.array(runs[0]) == pytest.approx(package.poses[1:], abs=0.02)


def test_a_pose_gives_the_same_bytes_in_any_order_and_with_nothing_skipped(world, monkeypatch):
    episode = world.episode(np.random.default_rng(0), 80, "explore")
    monkeypatch.setattr(world, "_out_of_view", lambda: False)
    assert np.array_equal(world.render(episode.poses[::-1]), episode.frames[::-1])


def test_the_views_show_the_plan_and_leave_the_walkers_frames_as_they_were(world):
    before = world.reset(np.random.default_rng(0))
    top, high = world.top_down(110).astype(int), world.overview(64)
    red, green, blue = np.moveaxis(top, 2, 0)
    is_floor = (red < green) & (green < blue) & (blue - red < 70)  # blue-grey; walls are vivid
    for corner in (1, 8):
        assert np.array_equal(is_floor[corner::10, corner::10], ~world.floor.walls[::-1])
    rows, columns = np.nonzero((high.argmax(2) < 2) | (high[..., 2] > 90))  # not the night sky
    assert 0 < rows.min() < rows.max() < 63
    assert 52 < np.ptp(columns) < 63
    assert np.array_equal(world.observe(), before)


def test_a_map_that_lacks_a_wall_is_drawn_again():
    maze, maps = SimpleNamespace(), iter(["***\n*P \n***", "***\n*G*\n***"])
    task = SimpleNamespace(
        _maze_arena=SimpleNamespace(maze=maze),
        initialize_episode_mjcf=lambda _: setattr(maze, "entity_layer", next(maps)),
    )
    assert _draw_map(SimpleNamespace(task=task, random_state=None)).sum() == 8


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a fork")
def test_a_fork_of_a_process_that_has_one_can_start_another(world):
    child = get_context("fork").Process(
        target=lambda: make_world("memory-maze-3", size=8).observe()
    )
    child.start()
    child.join(90)
    child.kill()
    assert child.exitcode == 0
