"""The relocalizer in a room of random patterns, whose frames the renderer itself draws."""

import numpy as np
import pytest
import torch

from worldclone.models.commands import LAGS
from worldclone.models.scene.decoder import SceneShape, SceneSpec, Texture
from worldclone.models.scene.renderer import Renderer
from worldclone.models.scene.wall_renderer import WallRenderer
from worldclone.survey.geometry.obstacles import PolygonObstacles
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.localization.aliases import AliasSearch, along_walls
from worldclone.survey.localization.blank_steps import with_free_steps
from worldclone.survey.localization.database import ErrorBaseline, KeyframeDatabase
from worldclone.survey.localization.hypotheses import HypothesisPool, Scales, pyramid_of
from worldclone.survey.localization.local_search import LocalSearch
from worldclone.survey.localization.relocalizer import Relocalizer
from worldclone.survey.localization.smoother import Clip
from worldclone.survey.localization.template_search import TemplateSearch
from worldclone.survey.motion.contact_factors import BodyParams
from worldclone.survey.motion.contact_step import ContactModel
from worldclone.survey.motion.linear import LinearMotionModel
from worldclone.survey.photometric.align import PhotometricCost

REACH = 10
ROOM = np.array([[-0.8, -0.5], [0.8, -0.5], [0.8, 0.5], [-0.8, 0.5]])
LEVEL = np.zeros((1, 0))
HERE = SE2(np.zeros(1, complex), np.zeros(1))


def room(pattern, copies=1):
    """16 by 10 steps, seen by an offset, pitched camera. The pattern goes round `copies` times."""
    torch.manual_seed(0)
    texture = Texture(channels=3, length=321, height=24)
    shape = SceneShape(max_walls=16, textures=(texture,), ground_cells=(4, 4), veil_samples=4)
    scene = WallRenderer(SceneSpec(size=(32, 32), shape=shape)).requires_grad_(False)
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


class Plain(Renderer):
    """The same room, as a renderer that knows nothing of walls."""

    def __init__(self, scene):
        super().__init__(None)
        self.scene, self.size = scene, scene.size

    def frames(self, poses, size=None):
        return self.scene.frames(poses, size)

    def depths(self, poses, size=None):
        return self.scene.depths(poses, size)

    def lens(self, size=None):
        return self.scene.lens(size)


def locate(scene, pose, stored):
    """From one frame, with a single keyframe."""
    database = KeyframeDatabase(torch.zeros(1, 2), np.array([stored]), 0.8)
    relocalizer = Relocalizer(scene, database, 5, ErrorBaseline(1e-3, 0))
    starts, sure = relocalizer.locate(
        scene.frames(torch.tensor([pose])), database.features, HERE, LEVEL
    )
    return starts.to_array(), sure


def test_a_small_preview_draws_what_it_makes_of_a_frame():
    scene, poses = room(0.02), torch.tensor([[1, 2, 0.4], [-5, 0, 2.5]])
    preview = scene.preview(8, 12)
    drawn = preview.draw(poses)
    assert drawn.shape == (2, 3, 8, 12)
    assert (drawn - preview.of(scene.frames(poses))).std() < drawn.std() / 10


def test_frames_that_a_path_does_not_fit_are_placed_from_those_that_it_does():
    scene, times = room(0.3), np.arange(6)
    true = SE2(-2 + 3.2j + 0.06 * times**2, 1.2 + 0.1 * times)
    frames, fitting = (
        scene.frames(torch.tensor(true.to_array()).float()),
        (times == 2) | (times == 3),
    )
    turning = LinearMotionModel(
        SE2(np.zeros(8, complex), np.full(8, 0.1)), np.array([0.9, 0, 0]), np.zeros((LAGS, 3))
    )
    search = LocalSearch(
        scene.preview(16, 16),
        ContactModel(turning, PolygonObstacles.from_rings(scene.outline()), BodyParams(0.3)),
    )
    clip = Clip(np.zeros(5, int), frames, np.zeros((6, 0)), np.full(6, 0.01), np.full(6, 1 / 6))
    lost = SE2(true.position + 0.9 * ~fitting, true.heading).to_array()
    repaired = search.repair(
        lost, fitting, Odometry(np.append(-1, clip.actions), times > 0, 1), clip
    )
    assert np.abs(SE2.from_array(repaired).position - true.position).max() < 0.1


def test_polishing_finds_the_exact_pose_past_a_patch_that_is_drawn_wrong():
    scene, true = room(0.2), np.array([3, 1.5, 0.6])
    frames = scene.frames(torch.tensor(true[None]).float())
    frames[:, 12:20, :8] = 255
    cost = PhotometricCost(scene.preview(32, 32), frames, HERE, LEVEL, 1, 1e-4)
    deltas = np.diag([0.1, 0.1, 0.02])
    polished = cost.polish(true + np.array([0.3, -0.3, 0.2]) @ deltas, deltas)
    assert np.abs((polished - true) @ np.linalg.inv(deltas)).max() < 0.03


def test_a_close_up_is_placed_by_its_pattern():
    scene = room(0.3)
    templates = TemplateSearch(scene, scene.outline(), 0.5, 2)
    for pose in ([2.3, 3.9, 1.2], [-6.5, -1.0, -2.7], [-3.1, -4.2, -1.5], [6.9, 0.7, 0.5]):
        [found] = templates.propose(scene.frames(torch.tensor([pose]))[0], 1)
        np.testing.assert_allclose(found, pose, atol=0.15)


def test_a_close_up_is_found_though_the_keyframe_is_of_another_wall():
    table, sure = locate(room(0.3), [2.3, 3.9, 1.2], [-7.0, 0, 3.1])
    np.testing.assert_allclose(table[0], [2.3, 3.9, 1.2], atol=0.02)
    assert sure[0] > 0.9


@pytest.mark.parametrize("places", [1, 2])
def test_confidence_is_shared_with_an_alias_that_no_keyframe_proposes(places):
    table, sure = locate(room(0.3, places), [4.0, 1.0, 0.4], [3.9, 1.1, 0.42])
    np.testing.assert_allclose(sure, [1 / places] * places, atol=0.1)
    expected = [[4, 1, 0.4], [-4, -1, 0.4 - np.pi]][:places]
    np.testing.assert_allclose(sorted(table.tolist(), reverse=True), expected, atol=0.1)


def test_points_along_the_walls_are_evenly_spaced_and_face_out_of_the_room():
    scene = room(0)
    feet, counts = along_walls(scene.outline(), 0.49)
    assert (counts == 0).sum() == 4
    np.testing.assert_allclose(np.abs(np.diff(feet.position))[counts[1:] > 0], 0.49)
    walls = (feet.position * np.exp(-1j * feet.heading)).real
    np.testing.assert_allclose(walls, np.where(np.abs(np.cos(feet.heading)) > 0.5, 8, 5), atol=1e-4)


def aliases_of(scene, pose):
    cost = PhotometricCost(
        scene.preview(8, 16), scene.frames(torch.tensor([pose])), HERE, LEVEL, 1, 1e-3
    )
    return SE2.from_array(AliasSearch(scene.outline(), 0.25).of(np.array(pose), cost))


def test_a_corner_has_an_alias_in_each_corner_and_nowhere_else():
    aliases = aliases_of(room(0), [6.0, 3.0, np.pi / 4])
    gaps = np.abs(aliases.position[:, None] - [6 + 3j, -6 + 3j, -6 - 3j, 6 - 3j])
    assert gaps.min(0).max() < 0.01
    assert gaps.min(1).max() < 0.5


def test_a_bare_wall_has_aliases_all_along_the_walls_at_the_same_distance():
    aliases = aliases_of(room(0), [0.0, 4.0, np.pi / 2])
    ahead = (aliases.position * np.exp(-1j * aliases.heading)).real
    np.testing.assert_allclose(
        ahead, np.where(np.abs(np.cos(aliases.heading)) > 0.5, 7, 4), atol=1e-3
    )
    assert len(aliases.heading) > 0.8 * 52 / 0.25


def test_the_pool_keeps_the_true_start_once_and_drops_the_wrong_ones():
    scene, start = room(0.3), np.array([[3.0, 1.0, 0.5]])
    local = SE2(np.arange(3) + 0j, np.array([0, 0.3, 0.6]))
    frames = scene.frames(torch.from_numpy(SE2.from_array(start).compose(local).to_array()).float())
    pool = HypothesisPool(
        pyramid_of(scene), Scales(0.8, 5, 3e-4), frames, local, np.zeros((len(frames), 0))
    )
    pool.add_rough(np.array([[-3, 0, 2.0], [0, -1, -1.0]]))
    pool.add_many(start + np.array([[0.03, 0, 0], [0, -0.03, 0.005], [-2, 0, 0]]))
    np.testing.assert_allclose(pool.finalists().table, start, atol=0.02)


def test_a_renderer_without_walls_localises():
    table, sure = locate(Plain(room(0.3)), [4.0, 1.0, 0.4], [3.8, 1.2, 0.43])
    np.testing.assert_allclose(table[0], [4, 1, 0.4], atol=0.03)
    assert sure[0] > 0.9


def test_a_scan_from_depths_meets_the_walls_and_finds_their_normals():
    scan = Plain(room(0)).preview(16, 16).scan(np.array([[1.0, 2.0, 1.5]]))
    np.testing.assert_allclose(scan.points.imag, 5, atol=0.02)
    np.testing.assert_allclose(scan.normals, -1j, atol=0.05)


@pytest.mark.parametrize("size", [(32, 32), (12, 20), (96, 64)])
def test_depths_and_rays_of_any_size_meet_the_room(size):
    scene = room(0)
    mount, rays, _ = scene.lens(size)
    ahead, left, up = np.moveaxis(
        scene.depths(torch.zeros(1, 3), size)[0].numpy()[..., None] * rays, -1, 0
    )
    height = REACH * np.exp(-2)
    reach = np.max([(ahead + mount[0]) / 8, np.abs(left + mount[1]) / 5, np.abs(up) / height], 0)
    np.testing.assert_allclose(reach, 1, atol=0.06)
    assert np.median(np.abs(reach - 1)) < 1e-3


def test_a_larger_picture_shows_the_same_view():
    scene, pose = room(0.03), torch.tensor([[1, 2, 0.4]])
    own, large = (scene.frames(pose, size).float() for size in (None, (96, 64)))
    shrunk = large.view(1, 32, 3, 32, 2, 3).mean((2, 4))
    assert (shrunk - own).std() < own.std() / 10


def test_steps_towards_a_plain_wall_are_made_as_far_as_the_ground_was_visited():
    grid = np.arange(0, 5.6, 0.5)
    actions = np.array([-1, 0, 0, 0, 0, 0])
    odometry = Odometry(actions, np.arange(6) == 1, 1)
    start, ahead = SE2(np.array([2.2 + 2.2j]), np.zeros(1)), SE2(np.ones(1, complex), np.zeros(1))
    visited = (grid + 1j * grid[:, None]).flatten()
    found = with_free_steps(odometry, ahead, np.arange(6) > 1, start, visited)
    assert found.moved.tolist() == [False, True, True, True, False, False]
