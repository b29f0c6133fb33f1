import numpy as np
import pytest
import shapely
from scipy.ndimage import map_coordinates
from shapely import affinity

from worldclone.survey.collision import boxes
from worldclone.survey.collision.contour import onto_contacts
from worldclone.survey.collision.posterior import mean_clearance
from worldclone.survey.collision.sampler import sample_boxes
from worldclone.survey.collision.sdf import fit_sdf
from worldclone.survey.geometry.polygons import signed_area, simplify

REACH = 12.0
ROOM = shapely.box(-8, -7, 8, 7)
PLANS = {
    "round agent": (ROOM - shapely.box(-3, -8, 1, 2).buffer(0.5), 0.008),
    "square agent, turned": (affinity.rotate(ROOM - shapely.box(-3, -2, 1, 2), 17), 0.008),
    "slanted walls": (shapely.Polygon([(-8, -7), (8, -4), (5, 8), (-2, 3), (-7, 6)]), 0.008),
    "round pillar": (ROOM - shapely.Point(1, 1).buffer(2.5), 0.015),
}


def steps(area, rng, count):
    """Where unit steps from free points end, and whether that is free."""
    starts = rng.uniform(-REACH, REACH, (count, 2))
    starts = starts[shapely.contains_xy(area, starts)]
    angles = rng.uniform(0, 2 * np.pi, len(starts))
    ends = starts + np.c_[np.cos(angles), np.sin(angles)]
    return ends, shapely.contains_xy(area, ends)


def is_free(field, points):
    places = (points[:, ::-1] + REACH) / (2 * REACH) * (len(field) - 1)
    return map_coordinates(field, places.T, order=1, mode="nearest") > 0


@pytest.mark.parametrize("name", PLANS)
def test_walls_misjudge_few_contacts(name):
    (area, allowed), rng = PLANS[name], np.random.default_rng(0)
    points, free = steps(area, rng, 60_000)
    points += rng.normal(0, 0.002, points.shape)
    free[np.flatnonzero(free)[:3]] = False  # mislabelled, in the open
    field = fit_sdf(points[free], points[~free], REACH)
    points, free = steps(area, rng, 200_000)
    assert (is_free(field, points) != free).sum() < allowed * (~free).sum()


def test_boxes_find_furniture_better_than_lines_do():
    legs = shapely.MultiPoint([(-5, -4), (-3, -4), (-5, -1), (-3, -1)])
    shelf = affinity.rotate(shapely.box(1, -4, 5, -3), 25)
    things = [legs, shelf, shapely.Point(4, 3).buffer(1), shapely.box(-4, 3, -1, 8)]
    area = affinity.rotate(ROOM - shapely.union_all(things).buffer(0.7), 10)
    rng = np.random.default_rng(0)
    points, free = steps(area, rng, 25_000)
    points += rng.normal(0, 0.003, points.shape)
    free[np.flatnonzero(free)[:3]] = False
    fields = [fit(points[free], points[~free], REACH) for fit in (mean_clearance, fit_sdf)]
    points, free = steps(area, rng, 200_000)
    by_boxes, by_lines = ((is_free(field, points) != free).sum() for field in fields)
    assert by_boxes < min(0.6 * by_lines, 0.02 * (~free).sum())


def test_the_sampler_keeps_the_cover_as_if_computed_afresh():
    rng = np.random.default_rng(0)
    points, free = steps(PLANS["slanted walls"][0], rng, 5000)
    evidence = boxes.sort_evidence(points[free], points[~free], 0.5)
    *_, (found, shared) = sample_boxes(evidence, 0.0, 21, rng)
    kept = evidence.cover.copy()
    boxes.log_likelihood(evidence, found, shared)
    assert kept.any()
    np.testing.assert_allclose(kept, evidence.cover, atol=1e-6)


@pytest.mark.parametrize("fit", [fit_sdf, mean_clearance])
def test_the_unsurveyed_is_wall_even_if_nothing_was_blocked(fit):
    reached = np.random.default_rng(0).uniform(-4, 4, (3000, 2))
    field = fit(reached, np.empty((0, 2)), REACH)
    assert is_free(field, reached).all()
    assert not is_free(field, np.array([[6.0, 0], [0, -6], [30, 30]])).any()


def test_simplifying_restores_rounded_corners():
    rounded = shapely.orient_polygons(shapely.box(0, 0, 10, 6).buffer(-0.4).buffer(0.4))
    (ring,) = simplify([np.array(rounded.exterior.coords)[:-1]], 0.2)
    assert len(ring) == 4
    assert signed_area(ring) == pytest.approx(60, rel=0.03)


def test_an_outline_is_drawn_onto_the_contacts():
    rng = np.random.default_rng(0)
    outward = np.exp(2j * np.pi * rng.random(400))
    places = 5 * outward + rng.normal(0, 0.03, 400)
    rough = 5.3 * np.array([[1.0, 0], [0.7, 0.7], [0, 1], [-1, 0.3], [-0.7, -0.7], [0.5, -0.9]])
    given = (each.view(float).reshape(-1, 2) for each in (places, -0.4 * outward))
    [ring] = onto_contacts([rough], *given)
    assert np.abs(np.linalg.norm(ring, axis=1) - 5).max() < 0.12
