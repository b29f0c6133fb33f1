import numpy as np
import pytest

from worldclone.apps.planning.aliases import aliases, best_chance
from worldclone.data.episode import Episode
from worldclone.worlds.floor import Floor


class Room:
    """Four by two cells. A frame shows where in its cell the walker is, and which way it faces.
    Beyond x = 4 it is a little brighter."""

    floor = Floor(np.pad(np.zeros((2, 4), bool), 1, constant_values=True), (0, 0), 1, 0.1)

    def render(self, poses):
        x, y, heading = poses.T
        colours = np.stack([x % 1 * 100 + 2 * (x > 4), y * 50, 100 + 50 * np.sin(heading)], 1)
        return colours.round().astype(np.uint8)[:, None, None]

    def walk(self, *xs):
        poses = np.float32([[x, 2.7, np.pi / 2] for x in xs])
        return Episode(self.render(poses), np.zeros(len(xs) - 1, int), poses)


@pytest.mark.parametrize(
    ("xs", "ends"),
    [([1.3], [1.3, 2.3, 3.3]), ([4.3], [4.3]), ([2.4, 1.3], [1.3, 2.3])],
)
def test_aliases_are_the_ends_of_walks_with_the_same_frames(xs, ends):
    room = Room()
    np.testing.assert_allclose(aliases(room, room.walk(*xs)), np.add(ends, 2.7j), atol=1e-5)


@pytest.mark.parametrize(
    ("places", "chance"), [([2j], 1), ([0, 1], 1 / 2), ([0, 0.5, 1, 1.5, 7j], 2 / 5)]
)
def test_the_best_chance_counts_a_point_between_neighbours(places, chance):
    assert best_chance(np.array(places, complex)) == pytest.approx(chance)
