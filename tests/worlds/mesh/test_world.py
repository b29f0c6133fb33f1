import math
import re
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image

from worldclone.data.errors import InputError
from worldclone.worlds import make_world, rebuild_world
from worldclone.worlds.floor import Pose
from worldclone.worlds.mesh import renderer
from worldclone.worlds.mesh.world import EYE_HEIGHT, FIELD_OF_VIEW
from worldclone.worlds.record import record

trimesh = pytest.importorskip("trimesh")
pytest.importorskip("moderngl")

FOCAL = 16 / math.tan(math.radians(FIELD_OF_VIEW) / 2)
LOOKING = "forward,left,right,look-up,look-down"


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    """A floor of 6 by 4 m with y up, and at x = 6 a wall of 3 m: red and green over blue."""
    corners = [[6, 0, -4], [6, 0, 0], [6, 3, 0], [6, 3, -4]]
    image = Image.new("RGB", (64, 64), "blue")
    image.paste("red", (0, 0, 32, 32))
    image.paste("lime", (32, 0, 64, 32))
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=image)
    visual = trimesh.visual.TextureVisuals([[0, 0], [1, 0], [1, 1], [0, 1]], material)
    wall = trimesh.Trimesh(corners, [[0, 1, 2], [0, 2, 3]], visual=visual)
    floor = trimesh.creation.box(bounds=[[0, -0.1, -4], [6, 0, 0]])
    path = tmp_path_factory.mktemp("mesh") / "room.glb"
    trimesh.Scene([wall, floor]).export(path)
    return f"mesh:{path}"


@pytest.fixture(scope="module")
def world(room):
    with closing(make_world(room, size=(32, 48), moves=LOOKING)) as made:
        yield made


def test_the_picture_is_upright_unmirrored_and_under_a_sky(world):
    frame = world.render([[2, 2, 0]])[0].astype(int)
    assert [frame[at].argmax() for at in ((10, 18), (10, 30), (19, 24))] == [0, 1, 2]
    assert frame[0, 0, 2] > frame[0, 0, 0] > 80
    assert np.array_equal(frame[10, 18], world.render([[3, 1.8, 0.1]])[0, 10, 19])
    plan = world.top_down(64).mean(2)
    assert plan[22, 0] > plan[22, 32] > plan[22, 54:].min()  # the margin, the floor, the wall
    assert world.overview(32).std() > 10


@pytest.mark.parametrize("pitch", [0, -0.4])
def test_depth_is_that_of_a_pinhole_camera(world, pitch):
    down = (np.arange(32) - 15.5) / FOCAL
    ahead, rise = math.cos(pitch) + down * math.sin(pitch), math.sin(pitch) - down * math.cos(pitch)
    expected = np.minimum(4 / ahead, np.where(rise < 0, -EYE_HEIGHT / rise, np.inf))
    expected[EYE_HEIGHT + expected * rise > 3] = np.inf
    assert world.depth([[2, 2, 0, EYE_HEIGHT, pitch]])[0, :, 24] == pytest.approx(
        expected, rel=2e-3
    )


def test_looking_stops_at_its_limit_and_the_full_pose_fixes_the_frame(world):
    world.place(Pose(2, 2, 0))
    pitches = [(world.step(action), world.full_pose()[4])[1] for action in [3] * 4 + [0, 4]]
    assert np.degrees(pitches) == pytest.approx([15, 30, 45, 45, 45, 30])
    episode = world.episode(np.random.default_rng(0), 150, "explore")
    assert len(np.unique(episode.height_pitch[:, 1])) >= 5
    again = world.render(np.hstack([episode.poses, episode.height_pitch]))
    assert np.array_equal(again, episode.frames)
    with pytest.raises(InputError, match="finite"):
        world.render([[0, np.nan, 0]])


def test_culling_changes_no_pixel_and_the_explorer_takes_the_stairs(monkeypatch):
    def everything(clusters, eye, camera, size, chosen):
        chosen[:] = clusters.faces
        parts, _, ends = clusters.spans.T
        return ends[np.diff(parts, append=-1) != 0]

    with closing(make_world("furnished-stairs", size=24, map_seed=3)) as flat:
        walks = np.array(
            [flat.walk(np.random.default_rng(i), 250, "explore")[1] for i in range(12)]
        )
        assert (np.ptp(walks[..., 3], axis=1) > 0.6).sum() >= 2
        culled = flat.render(walks[:, -1])
        monkeypatch.setattr(renderer, "cull", everything)
        assert np.array_equal(flat.render(walks[:, -1]), culled)


def test_a_z_up_file_in_centimetres_gives_the_same_frames(room, world, tmp_path, capsys):
    scene = trimesh.load_scene(room.removeprefix("mesh:"))
    scene.apply_transform(np.array([[100, 0, 0, 0], [0, 0, -100, 0], [0, 100, 0, 0], [0, 0, 0, 1]]))
    scene.export(tmp_path / "room.obj")
    with closing(make_world(f"mesh:{tmp_path}/room.obj", size=(32, 48))) as other:
        walls = [each.render([[4, 2, 0.2]])[0, :24].astype(int) for each in (world, other)]
    assert abs(walls[0] - walls[1]).max() <= 1
    assert "z as up and a unit as 0.01 m" in capsys.readouterr().err


def test_driving_is_recorded_and_rebuilt(room, tmp_path):
    options = {"size": 16, "physics": True, "inertia": 0.3, "delay": 2}
    recording = record(room, tmp_path, episodes=1, steps=30, **options)
    episode = recording[0]
    assert episode.actions.shape == (30, 2)
    assert (episode.poses[:3] == episode.poses[0]).all()
    assert episode.height_pitch == pytest.approx(np.tile([EYE_HEIGHT, 0], (31, 1)))
    with closing(rebuild_world(recording.source)) as again:
        again.reset(np.random.default_rng([0, 0, 0]))
        assert np.array_equal([*map(again.step, episode.actions)], episode.frames[1:])
        with pytest.raises(InputError, match="2 finite numbers"):
            again.step(1)
    with pytest.raises(InputError, match="has changed"):
        rebuild_world(recording.source | {"digest": "another"})


@pytest.mark.parametrize("options", [{}, {"physics": True}, {"physics": True, "moves": LOOKING}])
def test_it_is_a_gymnasium_environment(room, options):
    with gymnasium.make("worldclone:World-v0", world=room, size=16, **options) as env:
        check_env(env.unwrapped, skip_render_check=True)
        assert env.action_space.shape == ((2,) if options == {"physics": True} else ())


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[3] / "docs/meshes.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names := {})
    assert names["metres"].shape == (21, 96, 96)
    assert np.array_equal(names["frames"], names["episode"].frames)
