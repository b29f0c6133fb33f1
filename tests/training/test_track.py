"""A car that drives laps round a pillar, with late steering and changing exposure."""

import cmath
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from worldclone import InputError, evaluate, export, load
from worldclone.apps.play.server import Server
from worldclone.cli import main
from worldclone.data.episode import Episode
from worldclone.data.writer import write_recording
from worldclone.survey.config import SurveyConfig
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.pose.frames import read_frames
from worldclone.training.pose.track import drives_laps
from worldclone.worlds import make_world

MANUAL = Path(__file__).parents[2] / "docs/logs.md"
BRIEF = ("--size 24", "--preset tiny", "--no-browser")
LAP_STEPS, DELAY, STEERING = 110, 3, 0.12


def drive(steps, seed):
    world, rng = make_world("maze3", size=24), np.random.default_rng(seed)
    floor = world.floor
    centre = np.mean([complex(*floor.centre(cell)) for cell in floor.roomy_cells])
    place, heading, commands, poses = centre + 1.1, np.pi / 2, [0.5] * DELAY, []
    for _ in range(steps + 1):
        poses.append((place.real, place.imag, heading))
        goal = centre + cmath.rect(1.1, cmath.phase(place - centre) + 0.9)
        bearing = cmath.phase((goal - place) / cmath.rect(1, heading))
        commands.append(bearing + rng.normal(0, 0.25))
        heading += STEERING * commands[-1 - DELAY] + rng.normal(0, 0.002)
        place += cmath.rect(2 * np.pi * 1.1 / LAP_STEPS, heading)
    exposure = 0.9 + 0.1 * np.sin(np.arange(steps + 1) / 29)
    frames = (world.render(np.float32(poses)) * exposure[:, None, None, None]).astype(np.uint8)
    actions = np.column_stack([commands[DELAY:-1], np.full(steps, 0.4)])
    return Episode(frames, np.float32(actions), np.float32(poses))


def write_tub(tub, sessions):
    (tub / "images").mkdir(parents=True)
    rows = [
        (k, *row) for k, e in enumerate(sessions) for row in zip(e.frames, e.actions, strict=False)
    ]
    with (tub / "catalog_0.catalog").open("w") as catalog:
        for index, (session, frame, (angle, throttle)) in enumerate(rows):
            Image.fromarray(frame).save(tub / "images" / (name := f"{index}.jpg"), quality=90)
            record = {"_index": index, "_session_id": f"day_{session}", "_timestamp_ms": 50 * index}
            record |= {"user/angle": float(angle), "user/throttle": float(throttle)}
            print(json.dumps(record | {"cam/image_array": name, "user/mode": "user"}), file=catalog)
    listed = {"paths": ["catalog_0.catalog"], "deleted_indexes": []}
    (tub / "manifest.json").write_text("\n".join(map(json.dumps, [[], [], {}, {}, listed])))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("track")


@pytest.fixture(scope="module")
def unseen():
    return drive(300, 9)


@pytest.fixture(scope="module")
def clone(folder):
    """By the manual's commands, from a tub."""
    write_tub(folder / "mycar/data", [drive(700, seed) for seed in range(3)])
    played, lines = [], re.search(r"```sh\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(Server, "run", lambda server: played.append(server.server_close()))
        for line, brief in zip(lines.splitlines(), BRIEF, strict=True):
            with pytest.raises(SystemExit, match=r"^0$"):
                main(f"{line} {brief}".split()[1:])
    assert played
    return load(folder / "runs/car")


def test_laps_are_cloned_with_no_options(clone, unseen):
    assert clone.info.notes["survey"]["track"]
    assert clone.info.notes["survey"]["holds"]
    results = evaluate(clone, [unseen], windows=8, long_rollouts=0, probe_frames=250)
    [own], baselines = results["clones"], results["baselines"]
    assert own["rollout_mse"]["mean"] < 0.5 * baselines["mean_frame"]["mean"]
    assert own["position_error"]["median"] < 2.5


def test_the_lag_is_learned_and_harder_steering_turns_the_view(clone, unseen):
    state = clone.start(unseen.frames[None, :15], unseen.actions[None, :14])
    plan = unseen.actions[None, 14:24]
    usual, harder = (clone.run(state, plan + np.float32([x, 0]))[0][0] for x in (0, 0.3))
    turned = np.angle(np.exp(1j * (clone.pose(harder) - clone.pose(usual))[:, 2]))
    assert abs(turned[DELAY - 1]) < 0.02
    assert turned[-1] == pytest.approx(0.3 * STEERING * (10 - DELAY), rel=0.4)
    before, after = clone.decode(np.stack([usual[-1], harder[-1]])).astype(float)
    errors = [np.square(np.roll(before, k, 1) - after)[:, 6:-6].mean() for k in range(-6, 7)]
    assert np.argmin(errors) > 7


def test_it_is_unsure_off_the_track(clone, unseen):
    state = clone.start(unseen.frames[None, :15], unseen.actions[None, :14])
    plan = unseen.actions[None, 14:54]
    assert clone.run(state, plan)[1].confidence[0] > 0.3
    assert clone.run(state, plan * np.float32([0, 1]))[1].confidence[0] < 0.01
    assert clone.confidence(255 - unseen.frames[None, :15], unseen.actions[None, :14])[0] < 0.5


def test_the_encoder_is_causal_and_frames_correct_a_state(clone, unseen):
    frames, actions = unseen.frames[None, :40], unseen.actions[None, :39]
    latents = clone.encode(frames, actions)
    assert np.allclose(clone.encode(frames[:, :9], actions[:, :8]), latents[:, :9], atol=1e-3)
    state = clone.start(frames[:, :1], actions[:, :0])
    for t in range(39):
        state = clone.observe(clone.step(state, actions[:, t]), frames[:, t + 1])
    assert np.linalg.norm(state.latent[:, :2] - latents[:, -1, :2]) < 4


def test_it_is_exported_and_drawn_at_any_size(clone, folder):
    assert export(clone, folder / "onnx", starts=4)["max_difference_grey_levels"] <= 2
    state = clone.place(clone.pose(clone.spawn(2)))
    assert clone.decode(state, size=40).shape == (2, 40, 40, 3)
    with pytest.raises(InputError, match="no geometry"):
        clone.depth(state)


def test_roaming_is_not_taken_for_laps(coasting, tmp_path):
    data = write_recording(tmp_path / "data", coasting(12, 200, 0, delay=0))
    torch.manual_seed(0)
    assert not drives_laps(read_frames(TrainingSet(data, data.size), 10**6, SurveyConfig()))
