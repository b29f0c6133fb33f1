"""Alignment and stereo between two pictures, in a box whose true depth is known."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from worldclone.models.scene.voxels.pinhole import Pinhole, pixel_centres
from worldclone.survey.two_view.camera import fit_camera
from worldclone.survey.two_view.sweep import Neighbourhoods, cost_volumes
from worldclone.survey.two_view.views import DepthViews

BOX = torch.tensor([9.0, 7.0, 3.0])
WAVES = torch.randn(3, 8, 3, generator=torch.Generator().manual_seed(0)) * 0.7
LENS, PITCH = (0.8, 0.8, 0.1), -0.15


@torch.no_grad()
def draw(poses):
    """x, y, heading, height, pitch → pictures, and inverse depths."""
    camera, found = Pinhole((32, 32)), []
    camera.log_tan.fill_(np.log(LENS[0]))
    camera.horizon.fill_(LENS[2])
    for side in (32, 16):
        directions = camera.directions(pixel_centres(side)[:, None], pixel_centres(side))
        origins, rays = camera.rays(
            torch.tensor(poses[:, [0, 1, 2, 4, 3]]).float(), directions.view(1, -1, 3)
        )
        depths = ((BOX * rays.sign() - origins) / rays).abs().amin(1, keepdim=True)
        colours = torch.einsum("nd,ckd->nck", origins + depths * rays, WAVES).sin().mean(2)
        found.append(
            [x.view(len(poses), side, side, -1) for x in (128 + 150 * colours, 1 / depths)]
        )
    return found[0][0].clamp(0, 255).byte().numpy(), found[1][1][..., 0].numpy()


@given(st.tuples(*(st.floats(-most, most) for most in (0.7, 0.5, 0.15, 0.3, 0.1))))
def test_a_motion_in_five_unknowns_is_found(motion):
    poses = np.array([[0, 0, 0, 0, PITCH], np.add(motion, [0, 0, 0, 0, PITCH])])
    views = DepthViews(*draw(poses), poses[:, 4].copy(), LENS)
    found = views.align(np.array([[0, 1]]), np.zeros((1, 1, 5)), np.array([1, 1, 0.3, 1, 0.3]))
    assert (np.abs(found.motions[0] - motion) < [0.1, 0.1, 0.015, 0.1, 0.015]).all()


def test_a_blank_picture_leaves_the_guess_and_tells_nothing():
    views = DepthViews(
        np.zeros((2, 32, 32, 3), np.uint8), np.ones((2, 16, 16), "f4"), np.zeros(2), LENS
    )
    found = views.align(np.array([[0, 1]]), np.full((1, 1, 3), 0.1), np.ones(3))
    assert found.motions == pytest.approx(0.1)
    assert not found.information.any()


def around_the_middle():
    others = np.array([[1.2, 0, 0.3], [-1.2, 0, -0.3], [0, 1, 0], [0.6, -0.8, 0.1]])
    poses = np.column_stack([np.vstack([[0, 0, 0], others]), np.zeros(5), np.full(5, PITCH)])
    back = -(others[:, 0] + 1j * others[:, 1]) * np.exp(-1j * others[:, 2])
    motions = np.column_stack([back.real, back.imag, -others[:, 2]])
    near = Neighbourhoods(np.array([0]), np.arange(1, 5)[None], motions[None], np.ones((1, 4)))
    return *draw(poses), near, np.linspace(0, 0.5, 26)


def test_stereo_finds_the_depth():
    pictures, nearness, near, planes = around_the_middle()
    best = planes[cost_volumes(pictures, np.full(5, PITCH), LENS, near, planes).argmin(1)[0]]
    assert np.median(np.abs(best / nearness[0] - 1)) < 0.1


def test_the_camera_is_found_without_depth():
    pictures, _, near, planes = around_the_middle()
    lens, pitch = fit_camera(pictures, np.zeros(5), (0.75, 0.75, 0.0), 0.0, near, planes)
    assert lens[0] == pytest.approx(LENS[0], abs=0.04)
    assert pitch - lens[2] * lens[1] == pytest.approx(PITCH - LENS[2] * LENS[1], abs=0.04)
