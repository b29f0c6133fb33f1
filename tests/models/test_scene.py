"""The geometry of the pose decoder, and the motion dynamics."""

import numpy as np
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st

from worldclone.models.motion import MotionDynamics, MotionSpec
from worldclone.models.scene.camera import Camera
from worldclone.models.scene.walls import Walls

OUTER = np.array([[-0.9, -0.8], [0.9, -0.8], [0.7, 0.9], [-0.9, 0.6]])
PILLAR = np.array([[0.2, 0.1], [0.2, 0.4], [0.5, 0.4], [0.5, 0.1]])


@given(st.floats(-0.7, 0.1), st.floats(-0.7, 0.5), st.floats(-3.14, 3.14))
def test_rays_end_where_shapely_says(x, y, heading):
    walls = Walls(16)
    walls.set_rings([OUTER, PILLAR])
    ahead = np.array([np.cos(heading), np.sin(heading)])
    rays = torch.linspace(-0.97, 1.01, 9)
    hits = walls.trace(
        walls.table(), torch.tensor([[x, y]]), torch.tensor(ahead)[None].float(), rays
    )
    outline = shapely.Polygon(OUTER, [PILLAR]).boundary
    for ray, depth in zip(rays.tolist(), hits.depths[0].tolist(), strict=True):
        direction = ahead + ray * np.array([ahead[1], -ahead[0]])
        crossings = shapely.LineString([(x, y), (x, y) + 4 * direction]) & outline
        distance = crossings.distance(shapely.Point(x, y))
        assert abs(depth * np.linalg.norm(direction) - distance) < 1e-3


def test_a_pitched_camera_is_a_rotated_pinhole():
    pitch, focal, (height, width) = 0.15, 20.0, (24, 32)
    camera = Camera((height, width), 2.0).requires_grad_(False)
    camera.log_spread.fill_(np.log(width / 2 / focal / np.cos(pitch)))
    camera.horizon.fill_(np.tan(pitch) * focal / (height / 2))
    camera.shear.fill_(np.tan(pitch) * (height / 2) / focal)
    optics = camera.optics(torch.arange(height))
    right, up = np.meshgrid(np.arange(width) - 15.5, 11.5 - np.arange(height))
    forward = focal * np.cos(pitch) + up * np.sin(pitch)
    rise = (up * np.cos(pitch) - focal * np.sin(pitch)) / forward
    assert np.allclose(optics.mixing.sum(1), 1, atol=1e-5)
    assert np.allclose(
        (optics.rays[1:] + optics.rays[:-1]) / 2 @ optics.mixing, right / forward, atol=0.01
    )
    assert np.allclose(optics.slopes * np.cos(pitch), rise[:, 0], atol=1e-5)


def room(turn):
    """Forward and left in a square of side 8."""
    model = MotionDynamics(MotionSpec(actions=2, cells=25, reach=6.0))
    model.motions.copy_(torch.tensor([[1, 0, 1, 0], [0, 0, np.cos(turn), np.sin(turn)]]))
    ticks = torch.linspace(-6, 6, 25).abs()
    model.clearance.copy_(4 - torch.maximum(ticks, ticks[:, None]))
    return model


def test_a_long_walk_follows_exact_arithmetic_and_stays_inside():
    actions = np.random.default_rng(0).integers(2, size=3000)
    position, heading, path = 0.3 + 0.1j, 0.0, []
    for action in actions:
        heading += 0.321 * action
        aimed = position + np.exp(1j * heading) * (action == 0)
        position = aimed if max(abs(aimed.real), abs(aimed.imag)) < 4 else position
        path.append([position.real, position.imag, np.cos(heading), np.sin(heading)])
    model = room(0.321)
    model.clearance.copy_(torch.where(model.clearance > 1, 1, model.clearance))
    latents, _ = model.run(
        {"latent": torch.tensor([[0.3, 0.1, 1, 0]])}, torch.tensor(actions)[None]
    )
    assert np.allclose(latents[0, :, 2:], np.array(path)[:, 2:], atol=1e-4)
    assert np.allclose(latents[0, :100], path[:100], atol=1e-3)
    assert latents[0, :, :2].abs().max() < 4.01


def test_a_walker_inside_a_wall_can_turn_and_step_out():
    state = {"latent": torch.tensor([[4.01, 0, 1, 0]])}
    latents, _ = room(np.pi).run(state, torch.tensor([[0, 1, 0]]))
    assert np.allclose(latents[0, :, 0], [4.01, 4.01, 3.01])
