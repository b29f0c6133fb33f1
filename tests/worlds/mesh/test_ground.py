import numpy as np
import pytest
import shapely
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from worldclone.data.errors import InputError
from worldclone.worlds.floor import Pose
from worldclone.worlds.mesh.contact import sort_into_buckets, touches
from worldclone.worlds.mesh.furnished import RISER, STAIRS, Flat
from worldclone.worlds.mesh.ground import RADIUS, Ground
from worldclone.worlds.mesh.model import Model
from worldclone.worlds.mesh.shapes import Paint, box, sheets

GREY = Paint(0.5)
SLAB = box((0, 6), (0, 4), (-0.5, 0), GREY)


def ground(*parts):
    return Ground(Model(parts).triangles(), "room")


@given(arrays(float, (3, 3), elements=st.integers(0, 40).map(lambda n: n / 20 + 0.003)))
@example(np.array([[0, 0, 1], [2, 0.5, 1], [1, 2, 1.0]]))
def test_a_cylinder_touches_what_dense_samples_of_a_triangle_do(corners):
    shares = np.mgrid[:201, :201].reshape(2, -1).T / 200
    points = corners[0] + shares[shares.sum(1) <= 1] @ (corners[1:] - corners[0])
    inside = shapely.multipoints(points[abs(points[:, 2] - 1) < 0.45, :2]).convex_hull
    gap = np.inf if inside.is_empty else inside.distance(shapely.Point(1, 1))
    scene = sort_into_buckets(corners[None], np.array([2.1, 2.1]))
    assert touches(scene, 1.0, 1.0, min(gap, 9) + 0.001, 0.55, 1.45) == np.isfinite(gap)
    assert gap < 0.06 or not touches(scene, 1.0, 1.0, min(gap, 9) - 0.05, 0.55, 1.45)


def test_only_what_reaches_into_the_walker_stops_it():
    leg = box((1.003, 1.013), (1, 1.01), (0, 0.7), GREY)
    shelf, lamp = (box((x, x + 0.5), (1, 2), (z, z + 0.02), GREY) for x, z in ((2, 1), (3, 1.5)))
    rug, pallet = (box((x, x + 1), (2.5, 3.5), (0, z), GREY) for x, z in ((1, 0.02), (4, 0.15)))
    floor = ground(SLAB, leg, shelf, lamp, rug, pallet)
    assert floor.fits(1.013 + RADIUS + 1e-6, 1.005)
    assert not floor.fits(1.013 + RADIUS - 1e-6, 1.005)
    places = [(2.2, 1.5), (3.2, 1.5), (1.5, 3), (4.5, 3), (3.9, 3), (6.1, 2), (-50, 2)]
    assert [floor.fits(*place) for place in places] == [0, 1, 1, 0, 0, 0, 0]
    assert floor.heights(np.array([[1.5, 3], [3, 3]])).tolist() == [0, 0]
    assert floor.allows(Pose(0.5, 0.5, 0), Pose(1.5, 0.5, 0))
    assert not floor.allows(Pose(0.5, 1, 0), Pose(1.5, 1, 0))


def test_a_scanned_floor_may_be_rough_tilted_and_holed():
    x, y = np.mgrid[:61, :41] / 10
    grid = np.dstack([x, y, 0.05 * x + np.random.default_rng(0).normal(0, 0.008, x.shape)])
    quads = np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]], 2)
    there = np.ones(quads.shape[:2], bool)
    there[10:14, 10:14] = there[30:45, 15:30] = False
    floor = ground(sheets(quads[there], GREY))
    way = np.column_stack([np.linspace(0.3, 5.7, 50), np.full(50, 1.2)])
    assert all(floor.fits(*place) for place in way)
    assert floor.heights(way) == pytest.approx(0.05 * way[:, 0], abs=0.065)
    assert not floor.fits(3.75, 2.25)


def test_stairs_lead_up_to_a_platform_but_its_edge_does_not():
    stairs = [box((3 + 0.27 * k, 4.1), (0, 1.2), (0, 0.19 * (k + 1)), GREY) for k in range(4)]
    floor = ground(SLAB, *stairs, box((4.1, 6), (0, 4), (0, 0.76), GREY))
    way = np.column_stack([np.linspace(2, 5, 60), np.full(60, 0.6)])
    assert all(floor.fits(*place) for place in way)
    heights = floor.heights(way)
    assert heights[[0, -1]] == pytest.approx([0, 0.76])
    assert -1e-9 < np.diff(heights).min() < np.diff(heights).max() < 0.06
    assert floor.fits(3.5, 3)
    assert floor.fits(4.5, 3)
    assert not floor.allows(Pose(4.3, 3, 0), Pose(3.8, 3, 0))


@pytest.mark.parametrize(
    ("sides", "cause"), [((0.3, 0.3, 0.3), "fits nowhere|no floor"), ((900, 900, 3), "m across")]
)
def test_what_is_no_place_to_walk_in_is_refused(sides, cause):
    with pytest.raises(InputError, match=cause):
        ground(box(*((0, side) for side in sides), GREY))


@pytest.mark.parametrize("seed", range(4))
def test_every_door_of_a_generated_flat_can_be_passed(seed):
    flat = Flat(np.random.default_rng(seed), stairs=seed % 2)
    floor = ground(*flat.parts)
    assert all(floor.fits(door.place.real, door.place.imag) for door in flat.doors)
    assert floor.highest == pytest.approx(seed % 2 * STAIRS * RISER, abs=0.011)
    assert ndimage.label(~floor.walls, np.ones((3, 3)))[1] == 1
