import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import worldclone
from worldclone import InputError
from worldclone.models.direct import DirectDynamics
from worldclone.training.latent import autoencoder as latent
from worldclone.training.methods import DYNAMICS
from worldclone.training.representation import Representation
from worldclone.training.settings import load_settings

FILE = "clone.safetensors"
STAGES = ("autoencoder", "diffusion", "direct")


def steps(count):
    return {stage: {"schedule": {"steps": count}} for stage in STAGES}


@pytest.fixture
def train(toy, tmp_path):
    """Trains for a few steps on odd frames, with episodes far shorter than a clip too."""
    data = toy.recording([0, 1, 3, 40, 25], size=(5, 7))

    def train(name="run", **options):
        options = {"method": "grwm", "preset": "tiny", "config": steps(3)} | options
        return worldclone.train(options.pop("data", data), tmp_path / name, **options)

    return train


def test_the_convolutional_stages_of_the_paper_preset_train(train):
    cnn = {"grid": 8, "channels": [4, 8, 8], "blocks": 1}
    changes = {"network": "cnn", "cnn": cnn, "schedule": {"steps": 3, "bfloat16": True}}
    config = steps(2) | {"autoencoder": changes}
    assert train(config=config).codec.decoder.stages[0][0].second.weight.any()


@pytest.mark.parametrize("method", ["vae", "grwm"])
def test_the_autoencoder_learns_to_draw_unseen_walks(train, toy, method):
    config = steps(1) | {"autoencoder": {"schedule": {"steps": 300}}}
    clone = train(data=toy.recording([30] * 40, "big"), method=method, config=config)
    episodes = list(toy.episodes([5] * 50, seed=1))
    frames = np.stack([episode.frames for episode in episodes])
    drawn = clone.decode(clone.encode(frames, np.stack([e.actions for e in episodes])))
    assert np.square(drawn - frames.astype(float)).mean() < frames.var() / 8


@pytest.mark.parametrize("name", ["df", "sd", "vd", "direct"])
def test_dynamics_learn_to_turn_from_trajectories_alone(name):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    actions = random.integers(3, size=(60, 20))
    turns = np.column_stack([random.uniform(0, 7, 60), np.array([0, 0.5, -0.5])[actions]])
    headings = turns.cumsum(1)
    latents = np.stack([np.cos(headings), 5 + 3 * np.sin(headings), 0 * headings], -1)
    found = Representation(None, list(zip(latents[:50], actions[:50], strict=True)), name)
    model = DYNAMICS[name](found, 3, load_settings("tiny", steps(200)), torch.device("cpu"))
    model.requires_grad_(False)
    truth, moves = torch.tensor(latents[50:]).float(), torch.tensor(actions[50:])
    future, _ = model.run(model.start(truth[:, :3], moves[:, :2], 0), moves[:, 2:8])
    standing_still = (truth[:, 2:3] - truth[:, 3:9]).square().mean()
    assert (future - truth[:, 3:9]).square().mean() < standing_still / 5


def test_the_seed_fixes_the_bytes_and_the_callers_random_state_stays(train, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        torch.rand(1)
        before = torch.get_rng_state()
        train(name, seed=seed, dynamics="df")
        assert torch.equal(torch.get_rng_state(), before)
    a, b, c = ((tmp_path / name / FILE).read_bytes() for name in "abc")
    assert a == b
    assert a[-1000:] != c[-1000:]


def test_reusing_an_autoencoder_equals_training_it_again(train, tmp_path):
    train("first", method="vae", dynamics="direct")
    train("reused", dynamics="df", autoencoder=tmp_path / "first")
    train("fresh", method="vae", dynamics="df")
    assert (tmp_path / "reused" / FILE).read_bytes() == (tmp_path / "fresh" / FILE).read_bytes()
    with pytest.raises(InputError, match="the size that it was trained on"):
        train("other", autoencoder=tmp_path / "first", size=4)


def test_each_ablation_changes_the_autoencoder(train):
    ablations = [
        {},
        {"slowness": 0},
        {"uniformity": 0},
        {"slowness": 0, "uniformity": 0},
        {"projection": 0},
        {"pairs": "adjacent"},
    ]
    clones = [train(str(i), config=steps(2) | {"grwm": a}) for i, a in enumerate(ablations)]
    assert len({clone.codec.head.weight.cpu().numpy().tobytes() for clone in clones}) == len(clones)


@pytest.mark.parametrize(
    ("own", "size", "expected"), [((90, 120), None, (48, 64)), ((5, 7), 3, (2, 3))]
)
def test_size_is_the_longer_side(train, toy, own, size, expected):
    assert train(data=toy.recording([1], "one", size=own), size=size).info.size == expected


def test_encoded_latents_are_bounded(train, monkeypatch):
    kept = []
    monkeypatch.setattr(latent, "LATENT_BYTES", 1)
    monkeypatch.setattr(DirectDynamics, "calibrate", lambda self, latents, _: kept.append(latents))
    train(dynamics="direct")
    assert len(kept[0]) in (2, 4, 41, 26)


def test_a_clone_is_never_overwritten(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / FILE).write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        train(config=steps(10**9))
    assert (tmp_path / "run" / FILE).read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "grvm"}, "Did you mean grwm"),
        ({"dynamics": "direkt"}, "Did you mean direct"),
        ({"preset": "fats"}, "Did you mean fast"),
        ({"size": 0}, "size: 0"),
        ({"size": 10**6}, "size: 1000000"),
        ({"seed": -1}, "seed: -1"),
        ({"autoencoder": "nowhere"}, "no such clone"),
    ],
)
def test_bad_options_are_refused_before_anything_is_made(train, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(**options)
    assert not (tmp_path / "run").exists()


def test_a_list_of_episodes_gives_the_clone_of_its_recording(train, toy, tmp_path):
    data = toy.recording([50, 60], "stored")
    train("listed", data=list(data))
    train("folder", data=data.path)
    assert (tmp_path / "listed" / FILE).read_bytes() == (tmp_path / "folder" / FILE).read_bytes()


def test_several_recordings_train_one_clone_that_each_can_test(train, toy, tmp_path):
    first, second = (toy.recording([140] * 2, f"walks-{seed}", seed=seed) for seed in (0, 1))
    clone = train(data=[first.path, second], holdout=0.75)
    assert clone.info.episodes == sorted(e.fingerprint() for e in (*first, *second))
    assert clone.info.notes["training_steps"] == 140
    results = worldclone.evaluate(tmp_path / "run", second, windows=4, probe_frames=0)
    assert results["baselines"]["replay"]["mean"] > 0
    with pytest.raises(InputError, match="it holds a recording"):
        worldclone.train(first, second.path)


def test_no_method_reads_what_is_held_out(train, toy):
    walks = list(toy.episodes([300] * 3))
    clone = train(data=walks, holdout=0.3)
    for walk in walks:
        cut = clone.info.held_out.get(walk.fingerprint(), 300)
        walk.frames[cut + 1 :] = 255 - walk.frames[cut + 1 :]
    other = train("other", data=walks, holdout=0.3)
    for part in ("codec", "dynamics"):
        weights = (getattr(each, part).state_dict() for each in (clone, other))
        torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert clone.info.notes["held_out"] != other.info.notes["held_out"]


def test_every_clone_has_a_grade_unless_nothing_is_to_be_held_out(train, toy):
    assert "Too few steps" in train().info.notes["limit"]
    assert "grade" not in train("whole", holdout=0).info.notes
    short = train("short", data=toy.episodes([10] * 100)).info.notes
    assert (short["grade"], short["held_out"]["horizon"]) == ("unusable", 8)


def test_a_reused_autoencoder_keeps_only_what_it_was_spared(train, toy, tmp_path):
    data = toy.recording([100] * 10, "long")
    first = train("first", data=data, holdout=0.1)
    second = train("second", data=data, holdout=0.3, autoencoder=tmp_path / "first")
    assert second.info.held_out == first.info.held_out != {}
    assert second.info.notes["held_out"]["seen_by_autoencoder"]


def test_divergence_keeps_the_last_good_state_and_finished_stages(train, tmp_path):
    wild = {"schedule": {"steps": 20, "learning_rate": 1e30}}
    for stage in ("autoencoder", "direct"):
        with pytest.raises(InputError, match="not finite"):
            train(dynamics="direct", config=steps(3) | {stage: wild})
    first, second = sorted((tmp_path / "run").glob("last-good-*"))
    assert all(weights.abs().max() < 1e3 for weights in load_file(first).values())
    rescued, healthy = worldclone.load(second), train(dynamics="direct")
    torch.testing.assert_close(rescued.codec.state_dict(), healthy.codec.state_dict())
