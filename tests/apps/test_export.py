import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from onnxruntime import InferenceSession
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import worldclone
from worldclone import InputError
from worldclone.apps.exporting import graphs
from worldclone.worlds import make_world

WITHOUT_TORCH = "import sys, runpy; sys.modules['torch'] = None; runpy.run_path('example.py')"


@pytest.fixture(autouse=True)
def traced_once(monkeypatch, tmp_path_factory):
    """Tracing takes most of an export's time."""

    def write(clone, folder, trace=graphs._write_graphs):
        if not (kept := tmp_path_factory.getbasetemp() / f"graphs-{clone.info.method}").exists():
            kept.mkdir()
            trace(clone, kept)
        shutil.copytree(kept, folder, dirs_exist_ok=True)

    monkeypatch.setattr(graphs, "_write_graphs", write)


@pytest.mark.parametrize("clone", ["survey", "diffusion"])
def test_the_graphs_draw_our_frames_without_pytorch(clone, request, tmp_path):
    clone = request.getfixturevalue(clone)
    assert worldclone.export(clone, tmp_path, starts=20, seed=5)["max_difference_grey_levels"] <= 1
    step, decode = (InferenceSession(tmp_path / f"{name}.onnx") for name in ("step", "decode"))
    state = dict(np.load(tmp_path / "starts.npz"))
    actions = np.random.default_rng(0).integers(3, size=(20, 12))
    expected = clone.decode(clone.run(clone.spawn(20, 5), actions)[0])
    for action, frames in zip(actions.T, expected.swapaxes(0, 1), strict=True):
        state = dict(zip(state, step.run(None, state | {"action": action}), strict=True))
        [drawn] = decode.run(None, {"latent": state["state_latent"]})
        assert np.abs(drawn.astype(int) - frames).max() <= 1

    command = [sys.executable, "-c", WITHOUT_TORCH]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    last = clone.decode(clone.run(clone.spawn(20, 5)[0], [[0] * 10])[1])
    assert float(done.stdout.split()[-1]) == pytest.approx(last.mean(), abs=0.1)
    home = str(Path(worldclone.__file__).parent).encode()
    assert not any(home in file.read_bytes() for file in tmp_path.iterdir())
    with pytest.raises(InputError, match="already exists"):
        worldclone.export(clone, tmp_path)


def test_the_manual_shows_the_example_that_is_written():
    example = (Path(worldclone.__file__).parent / "apps/exporting/example.py").read_text()
    manual = (Path(__file__).parents[2] / "docs/export.md").read_text(encoding="utf-8")
    assert example.partition("\n\n")[2] in manual


def test_the_map_server_reads_the_clones_map(survey, tmp_path):
    worldclone.export(survey, tmp_path, format="ros", step_length=0.5)
    about = yaml.safe_load((tmp_path / "map.yaml").read_text())
    assert (tmp_path / about["image"]).read_bytes().startswith(b"P5")
    # As the map server does: dark is occupied, and the origin is at the lower left.
    occupancy = 1 - np.array(Image.open(tmp_path / about["image"]))[::-1] / 255
    kinds = [occupancy > about["occupied_thresh"], occupancy < about["free_thresh"]]
    np.testing.assert_array_equal(np.select(kinds, [100, 0], -1), survey.map().cells)
    metres = survey.pose(survey.spawn(200))[:, :2] * 0.5
    x, y = ((metres - about["origin"][:2]) / about["resolution"]).astype(int).T
    assert kinds[1][y, x].mean() > 0.95
    assert survey.info.axes.unit == "step"


def test_the_mesh_can_be_walked_and_shows_what_the_clone_does(survey, tmp_path):
    facts = worldclone.export(survey, tmp_path / "maze.glb", format="glb")
    assert facts["eye_height"] == pytest.approx(1.2)
    world = make_world(f"mesh:{tmp_path / 'maze.glb'}", size=32)
    walk = world.episode(np.random.default_rng(0), 60, "explore")
    poses = walk.poses / [facts["step_length"], facts["step_length"], 1]
    assert np.ptp(poses[:, :2], axis=0).max() > 3
    # The mesh world has its own field of view, so only the middle of the picture is compared.
    latents = np.column_stack([poses[:, :2], np.cos(poses[:, 2]), np.sin(poses[:, 2])])
    middle = np.s_[:, 15:17, 15:17]
    depths = world.depth(walk.poses)[middle] / facts["step_length"], survey.depth(latents)[middle]
    assert np.median(abs(depths[0] - depths[1])) < 0.3
    ours = survey.decode(latents)[middle].mean((1, 2))
    assert np.square(walk.frames[middle].mean((1, 2)) - ours).mean() < 0.3 * ours.var(0).mean()


@pytest.mark.skipif(not all(map(shutil.which, ["chromium", "npm"])), reason="needs Chromium, npm")
def test_the_web_file_plays_the_clone_from_disk(survey, tmp_path):
    worldclone.export(survey, file := tmp_path / "maze.html", format="web", seed=3)
    assert [path.name for path in tmp_path.iterdir()] == [file.name]
    pixels = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 32, 32).data]"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True, has_touch=True)
        page.goto(file.as_uri())
        page.get_by_title("right", exact=True).tap(timeout=120_000)
        for key in "wwaww":
            page.keyboard.press(key)
        expect(page.locator("#step")).to_have_text("6", timeout=30_000)
        shown = np.reshape(page.locator("canvas").evaluate(pixels), (32, 32, 4))[..., :3]
    _, end = survey.run(survey.spawn(64, 3)[0], [[0, 1, 1, 2, 1, 1]])
    assert np.abs(shown - survey.decode(end)[0]).max() <= 1


def test_a_format_that_does_not_fit_is_refused(diffusion, tmp_path):
    for name, format, words in (
        ("out", "ros", "needs a state that is a pose"),
        ("out.glb", "glb", "needs a state that is a pose"),
        ("out.html", "onnx", "Add --format web"),
        ("out", "gltf", "Choose from"),
    ):
        with pytest.raises(InputError, match=words):
            worldclone.export(diffusion, tmp_path / name, format=format)
