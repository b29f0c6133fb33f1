from importlib.util import find_spec

import numpy as np
import pytest

from worldclone.worlds import make_world, rebuild_world
from worldclone.worlds.floor import Pose
from worldclone.worlds.moves import MOVES
from worldclone.worlds.record import record

pytestmark = pytest.mark.skipif(not find_spec("vizdoom"), reason="needs vizdoom")

ACTION = {name: number for number, name in enumerate(MOVES)}


@pytest.fixture(scope="module")
def world():
    made = make_world("doom-my-way-home", size=(24, 32), moves=list(MOVES))
    yield made
    made.close()


def run(world, start, *moves):
    world.place(Pose(*start))
    return np.array([world.pose, *((world.step(ACTION[move]), world.pose)[1] for move in moves)])


def test_it_starts_anywhere_and_follows_the_games_law_of_motion(world):
    start = (700.123, 48.456, 0.001)
    poses = run(world, start, *["forward"] * 4, *["noop"] * 3)
    assert poses[0] == pytest.approx(start, abs=1e-4)
    speed, travelled = 0, [0]
    for tic in range(28):
        speed += 25 / 32 * (tic < 16)  # the walking thrust
        travelled.append(travelled[-1] + speed)
        speed *= 29 / 32  # the friction
    assert poses[:, 0] - start[0] == pytest.approx(travelled[::4], abs=0.05)


@pytest.mark.parametrize("name", MOVES)
def test_each_move_goes_the_way_that_its_name_says(world, name):
    change = np.diff(run(world, (240, -176, 0), name), axis=0)[0]
    assert np.sign(np.round(change / [3, 3, 0.1])).tolist() == list(MOVES[name])


def test_it_slides_along_a_wall(world):
    x, y, _ = run(world, (180, -125, 1), *["forward"] * 6)[3:].T
    assert y == pytest.approx(-96 - 16, abs=1)
    assert (np.diff(x) > 3).all()


def test_nothing_in_the_scene_moves_and_the_armour_ends_nothing(world):
    for start in [(1040, -300, -1.57), (680, -176, 0), (464, -464, 3.1), (464, 48, 1.57)]:
        world.place(Pose(*start))
        assert len({world.step(ACTION["noop"]).tobytes() for _ in range(6)}) == 1
    assert run(world, (1040, -300, -np.pi / 2), *["forward"] * 8)[-1, 1] < -390


def test_the_explorer_covers_the_map_and_the_pose_alone_fixes_the_frame(world):
    poses = np.concatenate(
        [world.walk(np.random.default_rng(i), 250, "explore")[1] for i in range(9)]
    )
    assert not any(world.floor.walls[world.floor.cell_at(x, y)[::-1]] for x, y, _ in poses)
    rooms = [(240, -176), (464, -176), (688, -176), (464, 48), (688, 48), (464, -464), (1040, 48)]
    assert (abs(poses[:, None, :2] - rooms).max(2).min(0) < 60).all()
    episode = world.episode(np.random.default_rng(0), 40, "explore")
    assert np.array_equal(episode.poses, poses[:41])
    assert np.abs(world.render(episode.poses).astype(int) - episode.frames).mean() < 0.05


def test_recording_matches_one_process_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    recording = record("doom-my-way-home", "data", episodes=3, steps=20, size=16)
    assert [path.name for path in tmp_path.iterdir()] == ["data"]
    world = rebuild_world(recording.source)
    alone = world.episode(np.random.default_rng([0, 0, 2]), 20, "explore")
    world.close()
    assert alone.fingerprint() == recording[2].fingerprint()
