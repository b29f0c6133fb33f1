import math
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from worldclone.worlds.driving import DRIVERS, Drive
from worldclone.worlds.floor import Floor, Pose

WALLS = np.pad(np.zeros((8, 8), bool), 1, constant_values=True)
WALLS[5, :6] = True
FLOOR = Floor(WALLS, (0, 0), 1, 0.2)


def run(drive, start, commands):
    poses = [Pose(*start)]
    for command in commands:
        poses.append(drive.advance(poses[-1], command))
    return np.array(poses)


def test_speed_follows_the_command_late_and_slowly():
    poses = run(Drive(FLOOR, 0.25, 0.2, 0.5, 2), (2, 2, 0), [(7, 0, 0)] * 3 + [(0, 0, 0)] * 4)
    assert np.diff(poses[:, 0]) * 4 == pytest.approx([0, 0, 1 / 2, 3 / 4, 7 / 8, 7 / 16, 7 / 32])


def test_a_steady_command_drives_a_circle():
    poses = run(Drive(FLOOR, 0.25, 0.25, 0, 0), (3, 2, 0), [(1, 0, 1)] * 20)
    assert np.hypot(poses[:, 0] - 3, poses[:, 1] - 3) == pytest.approx(1, abs=1e-3)


def test_it_slides_along_a_wall_at_the_speed_along_it():
    poses = run(Drive(FLOOR, 0.25, 0.2, 0, 0), (2, 1.3, -1), [(1, 0, 0)] * 8)[3:]
    assert poses[:, 1] == pytest.approx(1.2, abs=1e-3)
    assert np.diff(poses[:, 0]) == pytest.approx(0.25 * math.cos(1), rel=0.01)


@given(st.lists(st.tuples(*[st.floats(-1, 1)] * 3), max_size=12))
def test_it_never_enters_a_wall(commands):
    poses = run(Drive(FLOOR, 1, 1, 0.3, 0), (1.5, 4.5, 1), commands)
    assert all(FLOOR.fits(x, y) for x, y, _ in poses)


def test_the_driver_covers_the_floor_with_commands_of_every_size():
    walker = SimpleNamespace(floor=FLOOR, step_length=0.25, turn_angle=0.26, stalled=0.3)
    drive, walker.pose = Drive(FLOOR, 0.25, 0.26, 0.6, 0), Pose(2, 2, 0)
    cells, commands = set(), []
    for speed, turn in islice(DRIVERS["explore"](walker, np.random.default_rng(0)), 3000):
        walker.pose = drive.advance(walker.pose, (speed, 0, turn))
        cells.add(FLOOR.cell_at(*walker.pose[:2]))
        commands.append((speed, turn))
    assert len(cells) > 0.9 * len(FLOOR.roomy_cells)
    for values in np.transpose(commands):
        assert np.histogram(values, 6, (-0.5, 1))[0].min() > 10
