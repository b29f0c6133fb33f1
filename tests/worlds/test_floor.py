import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from worldclone.worlds.floor import Floor, Pose, walls_from_rows
from worldclone.worlds.moves import MOVES

ROWS = ["#####", "#..##", "#.#.#", "#...#", "#####"]
FLOOR = Floor(walls_from_rows(ROWS, "."), origin=(-4.0, 10.0), cell=2.0, radius=0.3)


@given(st.floats(-4, 6), st.floats(10, 20))
def test_the_walker_fits_where_no_wall_is_within_its_radius(x, y):
    corners = [
        (-4 + 2 * i, 18 - 2 * j)
        for j, row in enumerate(ROWS)
        for i, char in enumerate(row)
        if char == "#"
    ]
    nearest = np.clip([x, y], corners, np.add(corners, 2))
    gap = np.linalg.norm(nearest - [x, y], axis=1).min()
    assert FLOOR.fits(x, y) == (gap >= 0.3) or gap == pytest.approx(0.3)


def test_no_step_slips_between_walls_that_touch_at_a_corner():
    start, end = Pose(1.6, 16.4, 0), Pose(2.4, 15.6, 0)
    assert FLOOR.fits(*start[:2])
    assert FLOOR.fits(*end[:2])
    assert not FLOOR.allows(start, end)


def test_the_plan_is_described_as_it_was_drawn():
    assert FLOOR.describe() == {"rows": ROWS, "origin": [-4, 10], "cell": 2}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("forward", (1, 4, 90)),
        ("backward", (1, 0, 90)),
        ("left", (1, 2, 120)),
        ("right", (1, 2, 60)),
        ("noop", (1, 2, 90)),
        ("strafe-left", (-1, 2, 90)),
        ("strafe-right", (3, 2, 90)),
        ("forward-left", (0, 2 + math.sqrt(3), 120)),
        ("forward-right", (2, 2 + math.sqrt(3), 60)),
    ],
)
def test_moves_from_a_pose_that_faces_north(name, expected):
    x, y, heading = MOVES[name].apply(Pose(1, 2, math.pi / 2), step=2, turn=math.pi / 6)
    assert (x, y, math.degrees(heading)) == pytest.approx(expected)
