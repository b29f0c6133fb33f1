"""The locator in a room of random patterns, whose frames the decoder itself draws."""

import numpy as np
import pytest
import torch

from worldclone.models.scene.decoder import SceneDecoder, SceneShape, Texture
from worldclone.survey.geometry.odometry import Poses, Walks
from worldclone.survey.localization.aliases import Twins, along_walls
from worldclone.survey.localization.hypotheses import Scales, Sieve, sketches_of
from worldclone.survey.localization.local_search import Mender
from worldclone.survey.localization.relocalizer import Bank, Locator, Usual
from worldclone.survey.localization.smoother import Clip
from worldclone.survey.localization.template_search import Facades
from worldclone.survey.motion.contact_factors import Body, corners_of
from worldclone.survey.motion.contact_step import Physics
from worldclone.survey.motion.linear import Inertia
from worldclone.survey.photometric.align import Comparison, Sketch

REACH = 10
ROOM = np.array([[-0.8, -0.5], [0.8, -0.5], [0.8, 0.5], [-0.8, 0.5]])
HERE = Poses(np.zeros(1, complex), np.zeros(1))


def room(pattern, copies=1):
    """16 by 10 steps, seen by an offset, pitched camera. The pattern goes round `copies` times."""
    torch.manual_seed(0)
    texture = Texture(channels=3, length=321, height=24)
    shape = SceneShape(max_walls=16, textures=(texture,), ground_cells=(4, 4), veil_samples=4)
    scene = SceneDecoder((32, 32), shape).requires_grad_(False)
    for parameter in (*scene.shader.parameters(), *scene.veil.parameters()):
        parameter.zero_()
    scene.reach.fill_(REACH)
    scene.walls.set_rings([ROOM])
    scene.log_heights -= 2
    scene.texture_span.copy_(torch.tensor([-0.14, 0.14]))
    scene.textures[0].copy_(
        pattern * torch.randn(3, 320, 24)[:, torch.arange(321) % (320 // copies)]
    )
    scene.row_colours -= 0.7
    scene.camera.offset.copy_(torch.tensor([0.2, 0.1]))
    scene.camera.horizon.fill_(0.1)
    scene.camera.shear.fill_(0.1)
    return scene


def locate(scene, pose, stored):
    """From one frame, with a single stored view."""
    bank = Bank(torch.zeros(1, 2), np.array([stored]), 0.8)
    locator = Locator(scene, bank, 5, Usual(1e-3, 0))
    starts, sure = locator.locate(scene.frames(torch.tensor([pose])), bank.features, HERE)
    return starts.table(), sure


def test_a_thin_sketch_draws_what_it_makes_of_a_frame():
    scene, poses = room(0.02), torch.tensor([[1, 2, 0.4], [-5, 0, 2.5]])
    sketch = Sketch(scene, 8, 12)
    drawn = sketch.draw(poses)
    assert drawn.shape == (2, 3, 8, 12)
    assert (drawn - sketch.of(scene.frames(poses))).std() < drawn.std() / 10


def test_frames_that_a_path_does_not_fit_are_placed_from_those_that_it_does():
    scene, times = room(0.3), np.arange(6)
    true = Poses(-2 + 3.2j + 0.06 * times**2, 1.2 + 0.1 * times)
    frames, fitting = scene.frames(torch.tensor(true.table()).float()), (times == 2) | (times == 3)
    turning = Inertia(Poses(np.zeros(8, complex), np.full(8, 0.1)), np.array([0.9, 0, 0]))
    mender = Mender(Sketch(scene, 16, 16), Physics(turning, corners_of(scene), Body(0.3)))
    clip = Clip(np.zeros(5, int), frames, np.full(6, 0.01), np.full(6, 1 / 6))
    lost = Poses(true.position + 0.9 * ~fitting, true.heading).table()
    mended = mender.mend(lost, fitting, Walks(np.append(-1, clip.actions), times > 0, 1), clip)
    assert np.abs(Poses.of(mended).position - true.position).max() < 0.1


def test_a_close_up_is_placed_by_its_pattern():
    scene = room(0.3)
    facades = Facades(scene, 0.5, 2)
    for pose in ([2.3, 3.9, 1.2], [-6.5, -1.0, -2.7], [-3.1, -4.2, -1.5], [6.9, 0.7, 0.5]):
        [found] = facades.propose(scene.frames(torch.tensor([pose]))[0], 1)
        np.testing.assert_allclose(found, pose, atol=0.15)


def test_a_close_up_is_found_though_the_stored_view_is_of_another_wall():
    table, sure = locate(room(0.3), [2.3, 3.9, 1.2], [-7.0, 0, 3.1])
    np.testing.assert_allclose(table[0], [2.3, 3.9, 1.2], atol=0.02)
    assert sure[0] > 0.9


@pytest.mark.parametrize("places", [1, 2])
def test_confidence_is_shared_with_a_twin_that_no_stored_view_proposes(places):
    table, sure = locate(room(0.3, places), [4.0, 1.0, 0.4], [3.9, 1.1, 0.42])
    np.testing.assert_allclose(sure, [1 / places] * places, atol=0.1)
    expected = [[4, 1, 0.4], [-4, -1, 0.4 - np.pi]][:places]
    np.testing.assert_allclose(sorted(table.tolist(), reverse=True), expected, atol=0.1)


def test_points_along_the_walls_are_evenly_spaced_and_face_out_of_the_room():
    scene = room(0)
    feet, counts = along_walls(scene, 0.49)
    assert (counts == 0).sum() == 4
    np.testing.assert_allclose(np.abs(np.diff(feet.position))[counts[1:] > 0], 0.49)
    walls = (feet.position * np.exp(-1j * feet.heading)).real
    np.testing.assert_allclose(walls, np.where(np.abs(np.cos(feet.heading)) > 0.5, 8, 5), atol=1e-4)


def twins_of(scene, pose):
    comparison = Comparison(Sketch(scene, 8, 16), scene.frames(torch.tensor([pose])), HERE, 1, 1e-3)
    return Poses.of(Twins(scene, 0.25).of(np.array(pose), comparison))


def test_a_corner_has_a_twin_in_each_corner_and_nowhere_else():
    twins = twins_of(room(0), [6.0, 3.0, np.pi / 4])
    gaps = np.abs(twins.position[:, None] - [6 + 3j, -6 + 3j, -6 - 3j, 6 - 3j])
    assert gaps.min(0).max() < 0.01
    assert gaps.min(1).max() < 0.5


def test_a_bare_wall_has_twins_all_along_the_walls_at_the_same_distance():
    twins = twins_of(room(0), [0.0, 4.0, np.pi / 2])
    ahead = (twins.position * np.exp(-1j * twins.heading)).real
    np.testing.assert_allclose(
        ahead, np.where(np.abs(np.cos(twins.heading)) > 0.5, 7, 4), atol=1e-3
    )
    assert len(twins.heading) > 0.8 * 52 / 0.25


def test_the_sieve_keeps_the_true_start_once_and_drops_the_wrong_ones():
    scene, start = room(0.3), np.array([[3.0, 1.0, 0.5]])
    local = Poses(np.arange(3) + 0j, np.array([0, 0.3, 0.6]))
    frames = scene.frames(torch.from_numpy(Poses.of(start).then(local).table()).float())
    sieve = Sieve(sketches_of(scene), Scales(0.8, 5, 3e-4), frames, local)
    sieve.add_rough(np.array([[-3, 0, 2.0], [0, -1, -1.0]]))
    sieve.add_many(start + np.array([[0.03, 0, 0], [0, -0.03, 0.005], [-2, 0, 0]]))
    np.testing.assert_allclose(sieve.finalists().table, start, atol=0.02)
