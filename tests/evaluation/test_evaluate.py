import json
import tracemalloc

import numpy as np
import pytest

from worldclone import Episode, InputError, Recording, evaluate

QUICK = {"long_rollouts": 0, "probe_frames": 0, "replay_frames": 0}


def test_a_perfect_clone_has_perfect_figures(toy):
    results = evaluate(toy.clone(sure=0.75), toy.recording([200] * 6), windows=20, replay_frames=0)
    (clone,) = json.loads(json.dumps(results, allow_nan=False))["clones"]
    assert clone["rollout_mse"]["per_step"] == [0] * 48
    assert clone["faithful_horizon"]["median"] == 201 - 15
    assert clone["faithful_horizon"]["censored"]
    assert clone["position_error"]["median"] < 1e-9
    assert (clone["psnr"], clone["ssim"]) == pytest.approx((58.92, 1), abs=0.01)
    assert clone["probe_mse"] < 0.005
    assert clone["confidence"]["mean"] == 0.75
    assert results["notes"] == []


def test_errors_match_the_formula_on_the_listed_windows(toy):
    data, clone = toy.recording([90, 40, 70]), toy.clone(good_steps=3)
    results = evaluate(clone, data, context=4, horizon=20, windows=70, **QUICK)
    mean_frame = np.concatenate([episode.frames for episode in data]).mean(0)
    spread = (np.concatenate([episode.frames for episode in data]) / 127.5).var(0).mean()
    assert results["protocol"]["faithful_threshold"] == pytest.approx(spread / 4)
    expected = {"clone": [], "mean_frame": [], "last_frame": []}
    for index, start in results["protocol"]["windows"]:
        frames, actions = data[index].frames[start:][:24], data[index].actions[start:][:23]
        guesses = clone.rollout(frames[None, :4], actions[None])[0], mean_frame, frames[3]
        for errors, guess in zip(expected.values(), guesses, strict=True):
            errors.append(np.square((guess / 127.5 - 1) - (frames[4:] / 127.5 - 1)).mean((1, 2, 3)))
    found = {"clone": results["clones"][0]["rollout_mse"], **results["baselines"]}
    for name, errors in expected.items():
        assert found[name]["per_step"] == pytest.approx(np.mean(errors, 0), rel=1e-4)
        assert found[name]["mean"] == pytest.approx(np.mean(errors), rel=1e-4)
        assert found[name]["median"] == pytest.approx(np.median(np.mean(errors, 1)), rel=1e-4)


def test_windows_are_distinct_seeded_and_independent_of_the_clones(toy):
    data = toy.recording([100] * 4)

    def windows(clones, seed):
        return evaluate(clones, data, windows=30, seed=seed, **QUICK)["protocol"]["windows"]

    first = windows(toy.clone(), 0)
    assert len({tuple(window) for window in first}) == 30
    assert {episode for episode, _ in first} == {0, 1, 2, 3}
    assert first == windows([toy.clone("vae"), toy.clone()], 0) != windows(toy.clone(), 1)


def test_the_faithful_horizon_follows_the_failure_in_episodes_of_any_length(toy):
    data = toy.recording([300, 20, 300, 250, 10, 280])
    results = evaluate(toy.clone(good_steps=100), data, windows=1, probe_frames=0)
    horizon = results["clones"][0]["faithful_horizon"]
    assert horizon["lengths"] == [286, 286, 266, 236, 6]
    assert horizon["steps"][-1] == 6
    assert 100 <= horizon["median"] < 120
    # Had the short episode gone on, the median would have been the next higher one.
    assert horizon["censored"]
    results = evaluate(toy.clone(good_steps=100), data, windows=1, long_rollouts=4, probe_frames=0)
    assert not results["clones"][0]["faithful_horizon"]["censored"]


def test_a_long_horizon_does_not_hold_its_frames(toy):
    data, clone = toy.recording([1100], size=(32, 32)), toy.clone(size=(32, 32))
    tracemalloc.start()
    results = evaluate(clone, data, horizon=1000, windows=16, **QUICK)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(results["clones"][0]["rollout_mse"]["per_step"]) == 1000
    assert peak < 16 * 1000 * 32 * 32 * 3 / 3


def test_of_a_large_recording_only_what_is_drawn_gets_read(toy, monkeypatch):
    data, read = toy.recording([70] * 30), []
    whole = evaluate(toy.clone(good_steps=3), data, windows=4, **QUICK)
    monkeypatch.setattr("worldclone.scoring.heldout.OVERVIEW_FRAMES", 5 * 71)
    get = Recording.__getitem__
    monkeypatch.setattr(Recording, "__getitem__", lambda *args: read.append(args) or get(*args))
    sampled = evaluate(toy.clone(good_steps=3), data, windows=4, **QUICK)
    assert len(read) <= 5 + 4
    assert sampled["clones"] == whole["clones"]
    assert sampled["notes"] == ["The mean frame is that of 5 episodes drawn at random."]


def test_training_episodes_are_refused(toy):
    data = toy.recording([70] * 3)
    clones = [toy.clone("vae"), toy.clone(episodes=[data[2].fingerprint()])]
    with pytest.raises(InputError, match="survey was trained on episode 2"):
        evaluate(clones, data)


def test_of_training_data_only_what_no_clone_learned_from_is_measured(toy):
    data = toy.recording([100] * 4)
    marks = [episode.fingerprint() for episode in data]
    clones = [
        toy.clone(good_steps=3, episodes=marks[:3], held_out={marks[1]: 30, marks[2]: 0}),
        toy.clone("vae", episodes=marks[:2], held_out={marks[0]: 0, marks[1]: 37}),
    ]
    results = evaluate(clones, data, **QUICK)
    expected = [[1, 37], [1, 38], *([episode, t] for episode in (2, 3) for t in range(39))]
    assert results["protocol"]["windows"] == expected
    assert results["data"]["held_out_part"]
    assert "held out is measured: 266 of 404 frames" in results["notes"][0]
    frames, actions = data[1].frames[37:100], data[1].actions[37:99]
    error = np.square(
        (clones[0].rollout(frames[None, :15], actions[None]) / 1 - frames[15:]) / 127.5
    )
    assert results["clones"][0]["rollout_mse"]["per_window"][0] == pytest.approx(error.mean())
    with pytest.raises(InputError, match=r"longest held-out walk has 64 .* larger --holdout"):
        evaluate(toy.clone(episodes=marks, held_out={marks[0]: 37}), data, horizon=50)


def test_replay_finds_the_training_clip_with_the_same_context_and_actions(toy):
    walks = list(toy.episodes([90] * 6))
    clone = toy.clone(episodes=[walk.fingerprint() for walk in walks])
    options = QUICK | {"replay_frames": 10**6, "train_data": walks}
    again = [Episode(walk.frames[9:80], walk.actions[9:79]) for walk in walks[2:5]]
    assert evaluate(clone, again, **options)["baselines"]["replay"]["mean"] == 0
    fresh = evaluate(clone, list(toy.episodes([70] * 9, seed=1)), **options)["baselines"]
    assert fresh["replay"]["mean"] > fresh["mean_frame"]["mean"] / 2
    missing = evaluate(clone, again, **options | {"train_data": None})
    assert missing["baselines"]["replay"] is None
    assert "--train-data" in missing["notes"][-1]
    with pytest.raises(InputError, match="no clone was trained on any of it"):
        evaluate(clone, again, **options | {"train_data": again})


def test_replay_never_shows_held_out_frames(toy):
    walks = list(toy.episodes([200] * 3))
    marks = [walk.fingerprint() for walk in walks]
    clone = toy.clone(episodes=marks, held_out={marks[0]: 0, marks[1]: 100})
    replay = evaluate(clone, walks, **QUICK | {"replay_frames": 10**6})["baselines"]["replay"]
    assert min(replay["per_window"]) > 0.01


def test_data_of_another_map_is_pointed_out(toy):
    world = {"name": "maze9", "map_seed": 0, "seed": 0, "size": [8, 8]}
    data = toy.recording([70] * 2, source=world | {"seed": 1, "size": [4, 4]})
    sources = {"vae": world, "grwm": world | {"map_seed": 5}, "survey": {"imported": "films"}}
    clones = [toy.clone(method, source=source) for method, source in sources.items()]
    assert evaluate(clones, data, windows=2, **QUICK)["notes"] == [
        "The data may show another world than grwm learned: map_seed was 5 and is now 0."
    ]


def test_shortfalls_of_the_data_are_noted(toy):
    data = toy.recording([64, 5, 0], size=(8, 8), poses=False)
    results = evaluate([toy.clone(size=(8, 8)), toy.clone()], data)
    assert [clone["name"] for clone in results["clones"]] == ["survey #1", "survey #2"]
    assert results["protocol"]["windows"] == [[0, 0], [0, 1], [0, 2]]
    for clone in results["clones"]:
        assert clone["rollout_mse"]["mean"] == 0
        assert clone["rollout_mse"]["interval"] is clone["probe_mse"] is None
    for words in ("2 of them", "only 3 of the 200", "one episode", "at 4×4", "has poses"):
        assert words in " ".join(results["notes"])


@pytest.mark.parametrize(
    ("size", "options", "words"),
    [
        ((4, 4), {"horizon": 57}, "longest episode has 71 frames"),
        ((4, 4), {"context": 0}, "context: 0 is not allowed"),
        ((4, 4), {"seed": -1}, "seed: -1 is not allowed"),
        ((2, 4), {}, "its frames are 4×4, and those of survey are 2×4"),
        ((8, 8), {}, "its frames are 4×4, and those of survey are 8×8"),
    ],
)
def test_what_cannot_be_measured_is_refused(toy, size, options, words):
    with pytest.raises(InputError, match=words):
        evaluate(toy.clone(size=size), toy.recording([70]), **options)


def test_unknown_actions_are_refused(toy, tmp_path):
    np.savez(tmp_path / "0.npz", frames=np.zeros((71, 4, 4, 3), np.uint8), actions=[3, 4] * 35)
    with pytest.raises(InputError, match=r"has action 4, and survey knows only \[3, 5, 8\]"):
        evaluate(toy.clone(), tmp_path)
