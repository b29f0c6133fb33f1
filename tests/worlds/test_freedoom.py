from contextlib import closing

import numpy as np
import pytest

from worldclone.data.errors import InputError
from worldclone.worlds import make_world
from worldclone.worlds.floor import Pose

pytest.importorskip("vizdoom")


@pytest.fixture(scope="module", params=["map01", "E1M1"])
def world(request):
    with closing(
        make_world(f"freedoom:{request.param}", size=24, moves="noop,forward,left,right")
    ) as made:
        yield made


def test_the_explorer_climbs_and_stays_on_the_plan(world):
    poses = np.concatenate(
        [world.walk(np.random.default_rng(i), 150, "explore")[1] for i in range(4)]
    )
    assert not any(world.floor.walls[world.floor.cell_at(x, y)[::-1]] for x, y in poses[:, :2])
    assert (np.diff(poses[:, 3].reshape(4, -1)) > 2).sum() > 3
    assert len(np.unique(poses[:, :2] // 128, axis=0)) > 30


def test_nothing_moves_and_the_full_pose_fixes_the_frame(world):
    episode = world.episode(np.random.default_rng(0), 150, "wander")
    at_rest = []
    for t in range(0, 150, 10):
        world.place(Pose(*episode.poses[t].tolist()))
        assert len({world.step(0).tobytes() for _ in range(5)}) == 1
        if world.full_pose()[3] == episode.height_pitch[t, 0]:
            at_rest.append(abs(world.observe().astype(int) - episode.frames[t]).mean())
    assert len(at_rest) > 10
    assert max(at_rest) < 0.1
    again = world.episode(np.random.default_rng(0), 150, "wander")
    assert again.fingerprint() == episode.fingerprint()


def test_a_bridge_over_a_pit_without_stairs_is_fenced():
    with closing(make_world("freedoom:E1M3", size=8)) as level:
        level.place(Pose(-250, 2400, -np.pi / 2))
        for _ in range(8):
            level.advance(0)
        assert level.full_pose()[3] == 96 + 41


def test_an_unknown_map_is_refused():
    with pytest.raises(InputError, match="MAP01"):
        make_world("freedoom:MAP1")
