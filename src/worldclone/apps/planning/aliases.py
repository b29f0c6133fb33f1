"""Places where the source shows the very same frames: no planner can tell them apart."""

import numpy as np

from worldclone.data.episode import Episode, Floats
from worldclone.survey.geometry.se2 import SE2, Complex
from worldclone.worlds import PlanarWorld
from worldclone.worlds.floor import Floor

REACHED = 0.5
"""In cells."""
SAME_FRAME = 0.5
"""A root mean square difference in grey levels, as from rounding."""
MOST_DRAWN = 400
FAN = np.linspace(-0.3, 0.3, 5)
"""Radians, within any camera's view."""
PACES = np.arange(0, 12, 0.25)
"""In cells along a ray."""


def aliases(world: PlanarWorld, walk: Episode) -> Complex:
    """Where the walk ends, then where its identical copies do, as x + iy.

    Only shifts by half cells and quarter turns are tried, so there may be more.
    """
    assert walk.poses is not None
    poses = SE2.from_array(walk.poses)
    end = poses.take(slice(-1, None))
    ends = _same_shape(world.floor, end)
    ends = ends.take(np.argsort(np.abs(ends.position - end.position))[1:MOST_DRAWN])
    for frame, pose in zip(walk.frames, end.inverse().compose(poses).to_array(), strict=True):
        if len(ends.heading):
            drawn = world.render(ends.compose(SE2.from_array(pose)).to_array().astype(np.float32))
            errors = np.square(drawn.astype(np.float32) - frame).mean((1, 2, 3))
            ends = ends.take(errors < SAME_FRAME**2)
    return np.append(end.position, ends.position)


def best_chance(places: Complex) -> float:
    """The greatest share of equally likely places, in cells, that one point reaches."""
    offsets = np.linspace(-REACHED, REACHED, 21)
    points = (places[:, None, None] + offsets + 1j * offsets[:, None]).reshape(len(places), -1, 1)
    return max(float((np.abs(some - places) < REACHED - 1e-4).mean(1).max()) for some in points)


def _same_shape(floor: Floor, pose: SE2) -> SE2:
    """The poses that lie in the grid as this one (1,) does, and face walls of the same shape."""
    origin, pitch = complex(*floor.origin), floor.cell / 2
    rows, columns = (np.arange(2 * count) for count in floor.walls.shape)
    corners = origin + pitch * (columns + 1j * rows[:, None]).ravel()
    grid = SE2(corners.repeat(4), np.tile(np.arange(4) * np.pi / 2, len(corners)))
    own = SE2(origin + pitch * np.round((pose.position - origin) / pitch), np.zeros(1))
    copies = grid.compose(own.inverse().compose(pose))
    copies = copies.take(np.abs(_depths(floor, copies) - _depths(floor, pose)).max(1) <= PACES[1])
    return copies.take(np.flatnonzero([floor.fits(z.real, z.imag) for z in copies.position]))


def _depths(floor: Floor, poses: SE2) -> Floats:
    """(N,) → (N, rays): how many cells away the floor plan's walls are."""
    starts = (poses.position - complex(*floor.origin)) / floor.cell
    points = starts[:, None, None] + np.exp(1j * (poses.heading[:, None] + FAN))[..., None] * PACES
    cells = points.imag.astype(int), points.real.astype(int)
    blocked = floor.walls.flat[np.ravel_multi_index(cells, floor.walls.shape, mode="clip")]
    return np.where(blocked, PACES, PACES[-1]).min(2)
