import json
import os
import random
import signal
import threading
from dataclasses import replace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import worldclone
from worldclone import InputError, progress
from worldclone.cli import main
from worldclone.data.locks import exclusive
from worldclone.data.writer import write_recording
from worldclone.survey.initialization.initializer import Initializer
from worldclone.training.data import sampler
from worldclone.training.engine import checkpoints, logs, loop
from worldclone.training.engine.distributed import DistributedContext
from worldclone.training.engine.serialization import pack, unpack
from worldclone.training.latent import autoencoder as latent
from worldclone.training.pose import pipeline

STEPS = 12
STAGES = ("autoencoder", "diffusion", "direct")
SHORT = {stage: {"schedule": {"steps": STEPS}} for stage in STAGES}
LATENT = {"method": "grwm", "dynamics": "df", "preset": "tiny", "config": SHORT, "check": False}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def at(monkeypatch, stage, choose, act):
    """Call `act()` before the item `choose(count)` of each progress bar that is named `stage`."""
    track = progress.track

    def watched(items, description, total=None):
        chosen = choose(len(items)) if description.startswith(stage) and len(items) else None
        for index, item in enumerate(track(items, description, total)):
            if index == chosen:
                act()
            yield item

    monkeypatch.setattr(progress, "track", watched)


def killed_in(stage, chance, *arguments, **options):
    """Train until SIGKILL comes, a random time after the start of a random step of `stage`."""
    kill = threading.Timer(chance.uniform(0, 0.01), os.kill, (os.getpid(), signal.SIGKILL))
    at(pytest.MonkeyPatch(), stage, lambda count: chance.randrange(count // 2 + 1), kill.start)
    at(pytest.MonkeyPatch(), stage, lambda count: count - 1, kill.join)  # however fast the machine
    worldclone.train(*arguments, **options)


def assert_kills_change_nothing(fork, data, folder, stages, options):
    assert fork(lambda: worldclone.train(data, folder / "unbroken", **options)).status() == 0
    for seed, stage in enumerate(stages):
        arguments = (stage, random.Random(seed), data, folder / "broken")
        assert fork(lambda a: killed_in(*a, **options), arguments).status() == -signal.SIGKILL
    assert fork(lambda: worldclone.train(data, folder / "broken", **options)).status() == 0
    assert contents(folder / "broken") == contents(folder / "unbroken")


def test_kills_in_every_latent_stage_change_no_bit(fork, toy, tmp_path, monkeypatch):
    # A checkpoint at nearly every step, so that many kills fall into the writing of one.
    monkeypatch.setattr(checkpoints, "INTERVAL_S", 0)
    monkeypatch.setattr(checkpoints, "MAX_SAVING_SHARE", 100)
    # So small that the frames rotate through the pool, and that some episodes are never read.
    monkeypatch.setattr(sampler, "POOL_BYTES", 3000)
    monkeypatch.setattr(latent, "LATENT_BYTES", 10_000)
    monkeypatch.setattr(loop, "LOG_STEPS", 5)
    config = SHORT | {"diffusion": {"schedule": {"steps": STEPS, "optimiser": "adam"}}}
    stages = ("autoencoder", "autoencoder", "encoding", "dynamics", "dynamics")
    data = toy.recording([20, 3, 9] * 30)
    assert_kills_change_nothing(fork, data, tmp_path, stages, LATENT | {"config": config})
    assert len(worldclone.load(tmp_path / "broken").info.episodes) < len(data)


def test_kills_in_a_survey_change_no_bit(fork, small_maze, brief_survey, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL_S", 0.02)
    monkeypatch.setattr(checkpoints, "MAX_SAVING_SHARE", 0.3)
    assert_kills_change_nothing(fork, small_maze, tmp_path, ("walls", "textures"), brief_survey)


def test_kills_in_a_survey_with_momentum_change_no_bit(fork, brief_tracking, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL_S", 0.02)
    monkeypatch.setattr(checkpoints, "MAX_SAVING_SHARE", 0.3)
    data, options = brief_tracking
    assert_kills_change_nothing(fork, data, tmp_path, ("depth", "tracking 3", "contacts"), options)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_the_step_and_says_how_to_go_on(fork, toy, tmp_path, capfd, number, status):
    command = ["train", str(toy.recording([30]).path), str(tmp_path / "run"), "--no-check"]
    command += ["--method", "vae", "--preset", "tiny"]

    def stopped(stage):
        at(pytest.MonkeyPatch(), stage, lambda _: 6, lambda: os.kill(os.getpid(), number))
        main(command)

    assert fork(stopped, "autoencoder").status() == status
    said = capfd.readouterr().err
    assert "Saved 'autoencoder' at step 7 of 30" in said
    assert "Run the same command again" in said
    assert "Traceback" not in said
    assert fork(stopped, "autoencoder").status() == status
    assert "at step 14 of 30" in capfd.readouterr().err


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def data(toy):
    return toy.recording([20, 30, 25])


@pytest.fixture
def half_trained(data, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        at(patch, "dynamics", lambda _: 1, interrupt)
        with pytest.raises(KeyboardInterrupt):
            worldclone.train(data, tmp_path / "run", **LATENT)
    return tmp_path / "run"


@pytest.mark.parametrize("finished", [False, True])
def test_other_settings_or_data_are_refused_by_name(data, half_trained, tmp_path, finished):
    if finished:
        worldclone.train(data, half_trained, **LATENT)
    before = {path: path.read_bytes() for path in half_trained.rglob("*.*")}
    frames = data[1].frames.copy()
    frames[17, 2, 2] += 1
    retouched = [data[0], replace(data[1], frames=frames), data[2]]
    cases = {
        "seed was 0 and is now 1": (data, {"seed": 1}),
        "grwm.clips was 6 and is now 5": (data, {"config": SHORT | {"grwm": {"clips": 5}}}),
        "data.episodes was 3 and is now 2": (write_recording(tmp_path / "less", data[:2]), {}),
        "episode 1 has changed": (write_recording(tmp_path / "retouched", retouched), {}),
    }
    for message, (other, options) in cases.items():
        with pytest.raises(InputError, match=message):
            worldclone.train(other, half_trained, **LATENT | options)
    assert {path: path.read_bytes() for path in half_trained.rglob("*.*")} == before


def test_a_finished_run_returns_its_clone_even_from_moved_data(data, half_trained, monkeypatch):
    first = worldclone.train(data, half_trained, **LATENT)
    before = contents(half_trained)
    assert sorted(before) == ["clone.safetensors", "log.jsonl", "training.json"]
    at(monkeypatch, "autoencoder", lambda _: 0, interrupt)
    moved = data.path.rename(data.path.with_name("moved"))
    assert worldclone.train(moved, half_trained, **LATENT).info == first.info
    assert contents(half_trained) == before


def test_a_damaged_checkpoint_is_named_and_can_be_removed(data, half_trained):
    first = half_trained / "checkpoints/001.safetensors"
    first.write_bytes(first.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"001\.safetensors: it is not a readable checkpoint"):
        worldclone.train(data, half_trained, **LATENT)
    first.unlink()
    assert worldclone.train(data, half_trained, **LATENT).info.method == "grwm"


def test_a_folder_in_use_or_with_a_strangers_log_is_refused(data, tmp_path):
    with exclusive(tmp_path / "busy"), pytest.raises(InputError, match="another command"):
        worldclone.train(data, tmp_path / "busy", **LATENT)
    (tmp_path / "log.jsonl").write_text("mine")
    with pytest.raises(InputError, match=r"log\.jsonl: it already exists"):
        worldclone.train(data, tmp_path, **LATENT)
    assert (tmp_path / "log.jsonl").read_text() == "mine"


def fit_in_turn(folder, starts):
    """Fit one number from each start, where NaN diverges. Returns the starts that were trained."""
    trained = set()
    with checkpoints.checkpointing(
        checkpoints.CheckpointManager(DistributedContext(torch.device("cpu")), folder)
    ):
        for index, start in enumerate(starts):
            model = nn.ParameterList([torch.tensor([start])])

            def loss_at(step, index=index, model=model):
                trained.add(index)
                return model[0].sum()

            try:
                loop.fit("fit", model, loss_at, loop.Schedule(steps=2, learning_rate=0.1))
            except loop.Diverged:
                continue
    return trained


def test_a_stage_that_starts_otherwise_is_trained_anew_with_all_after_it(tmp_path):
    assert fit_in_turn(tmp_path, [1.0, torch.nan, 2.0, 3.0]) == {0, 1, 2, 3}
    assert fit_in_turn(tmp_path, [1.0001, torch.nan, 2.0, 3.0]) == {1}
    assert fit_in_turn(tmp_path, [1.0, torch.nan, 2.5, 3.0]) == {1, 2, 3}


def test_packing_keeps_values_and_their_order_in_memory():
    tensor = torch.arange(24.0).view(2, 3, 4).permute(2, 0, 1)
    tree = unpack(pack({"a": [tensor, tensor[0, 0, 1], None], "b": 2**100}))
    assert (tree["a"][0].stride(), tree["a"][2], tree["b"]) == (tensor.stride(), None, 2**100)
    torch.testing.assert_close(tree["a"][:2], [tensor, torch.tensor(4.0)])


def test_the_log_holds_losses_and_held_out_rollouts(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "FEWEST_CHECK_STEPS", 8)
    monkeypatch.setattr(loop, "LOG_STEPS", 10)
    options = LATENT | {"dynamics": "direct", "tensorboard": True}
    clone = worldclone.train(toy.recording([70] * 20), tmp_path / "run", **options)
    rows = list(map(json.loads, (tmp_path / "run/log.jsonl").read_text().splitlines()))
    places = [(row["stage"][0], row["step"]) for row in rows]
    assert places == [("a", 10), ("a", 12), ("d", 8), ("d", 10), ("d", 12), ("c", 0)]
    weights = clone.info.settings["autoencoder"] | clone.info.settings["grwm"]
    terms = ("reconstruction", "kl", "slowness", "uniformity")
    assert rows[0]["loss"] == pytest.approx(sum(weights[t] * rows[0][t] for t in terms), rel=1e-5)
    assert rows[2]["rollout_mse"] != rows[5]["rollout_mse"]
    assert rows[5]["rollout_mse"] == clone.info.notes["held_out"]["rollout_mse"]
    board = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    drawn = [event.value for event in board.Scalars("dynamics/loss")]
    assert drawn == pytest.approx([rows[3]["loss"], rows[4]["loss"]])


def test_tensorboard_without_its_package_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "find_spec", lambda name: None)
    with pytest.raises(InputError, match='pip install "tensorboard'):
        worldclone.train("nowhere", tmp_path, tensorboard=True)


def test_a_continued_survey_does_not_map_again(small_maze, brief_survey, tmp_path, monkeypatch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "build_codec", lambda *_: interrupt())
        with pytest.raises(KeyboardInterrupt):
            worldclone.train(small_maze, tmp_path, **brief_survey)
    monkeypatch.setattr(pipeline, "map_walls", lambda *_: pytest.fail("mapped again"))
    monkeypatch.setattr(Initializer, "with_fixed_steps", lambda self: pytest.fail("run again"))
    assert worldclone.train(small_maze, tmp_path, **brief_survey).info.method == "survey"
