from importlib.util import find_spec

import numpy as np
import pytest

from worldclone.worlds import make_world

pytestmark = pytest.mark.skipif(not find_spec("miniworld"), reason="needs miniworld")


@pytest.mark.parametrize("name", ["miniworld-maze-s3", "miniworld-three-rooms"])
def test_the_packages_own_step_repeats_an_episode(name):
    world = make_world(name, size=(24, 32), map_seed=1, moves=["left", "right", "forward"])
    episode = world.episode(np.random.default_rng(0), 150, "explore")
    assert (episode.poses[1:] == episode.poses[:-1]).all(1).sum() > 3
    world.render(episode.poses[:1])
    for action, frame, pose in zip(
        episode.actions, episode.frames[1:], episode.poses[1:], strict=True
    ):
        seen = world.env.step(action)[0]
        assert world.env.agent.pos == pytest.approx([pose[0], 0, -pose[1]], abs=1e-4)
        assert np.abs(seen.astype(int) - frame).mean() < 0.1

    rng = np.random.default_rng(0)
    assert all(world.allows(world.floor.random_pose(rng)) for _ in range(300))


def test_two_worlds_keep_their_own_maps():
    first = make_world("miniworld-maze-s3", size=16)
    before = first.reset(np.random.default_rng(0))
    make_world("miniworld-three-rooms", size=16)
    assert np.array_equal(first.observe(), before)
