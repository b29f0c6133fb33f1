import re
import shlex

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import worldclone
from worldclone import Episode, InputError
from worldclone.cli import main
from worldclone.data.checks import sample
from worldclone.data.checks.alignment import check_alignment
from worldclone.data.checks.maps import check_single_map
from worldclone.data.checks.report import check_for_training, check_recording
from worldclone.data.checks.sample import Clip
from worldclone.data.checks.views import Views
from worldclone.data.writer import write_recording

# A window that slides over a wrapped picture: right, left, down, and not at all.
SLIDES = np.array([[0, 4], [0, -4], [4, 0], [0, 0]])


def picture(seed, side=64):
    values = gaussian_filter(np.random.default_rng(seed).normal(size=(side, side, 3)), (2, 2, 0))
    return (128 + 50 * values / values.std()).clip(0, 255).astype(np.uint8)


def seen(world, slides, start=(0, 0)):
    places = np.cumsum([start, *slides], 0).round().astype(int)
    rows, columns = ((places[:, axis, None] + np.arange(32)) % len(world) for axis in (0, 1))
    return world[rows[:, :, None], columns[:, None]]


def walk(seed, steps=150, world=0, hold=1, momentum=0.0, slips=0.0):
    rng = np.random.default_rng(seed)
    actions = rng.integers(4, size=steps).repeat(hold)[:steps]
    done = np.where(rng.random(steps) < slips, rng.integers(4, size=steps), actions)
    slides = lfilter([1 - momentum], [1, -momentum], SLIDES[done], 0)
    return Episode(seen(picture(world), slides, 4 * rng.integers(16, size=2)), actions)


def spoiled(episode, shift):
    """So that action t belongs between frames t + shift and t + shift + 1."""
    return Episode(episode.frames, np.roll(episode.actions, -shift, 0))


def alignment(episodes):
    return check_alignment([Clip(e.frames.astype(np.float32), e.actions) for e in episodes])


@pytest.mark.parametrize("options", [{}, {"hold": 6}, {"momentum": 0.3}, {"slips": 0.3}, None])
def test_every_shift_is_found(options):
    episodes = [walk(seed, **(options or {})) for seed in range(4)]
    if options is None:
        slides = np.random.default_rng(0).normal(0, 3, (400, 2))
        episodes = [Episode(seen(picture(0), slides), slides @ [[1, 2, 0], [0, 1, 0]])]
    assert alignment(episodes).verdict == "yes"
    # One step late and spread by momentum is how a world may behave.
    for shift in (-6, -2, -1) if options == {"momentum": 0.3} else (-6, -2, -1, 1):
        assert alignment([spoiled(episode, shift) for episode in episodes]).shift == shift


@given(
    st.integers(0, 10**6),
    st.lists(st.integers(1, 300), min_size=1, max_size=3),
    st.sampled_from([1, 3, 40]),
    st.sampled_from([0.0, 0.5, 0.9]),
    st.sampled_from(["true", "unrelated", "constant", "all different", "noise"]),
)
def test_no_aligned_or_meaningless_data_raises_the_alarm(seed, lengths, hold, momentum, kind):
    rng, episodes = np.random.default_rng(seed), []
    for steps in lengths:
        episode = walk(rng, steps, hold=hold, momentum=momentum)
        actions = {
            "unrelated": walk(rng, steps, hold=hold).actions,
            "constant": np.zeros(steps, int),
            "all different": np.arange(steps),
        }.get(kind, episode.actions)
        noise = kind == "noise" and rng.integers(256, size=episode.frames.shape, dtype=np.uint8)
        episodes.append(Episode(episode.frames ^ noise, actions))
    assert alignment(episodes).verdict != "no"


def test_a_pattern_is_no_shift():
    pattern = np.tile([0, 0, 1, 2], 100)
    assert alignment([Episode(seen(picture(0), SLIDES[pattern]), pattern)]).verdict == "cannot tell"


@pytest.mark.parametrize(
    ("response", "verdict", "words"),
    [
        ([0.25, 0.75], "yes", "most of all 1 step late"),
        ([0, 0.7, 0.3], "yes", "most of all 1 step late"),
        ([0, 0, 0, 0.2, 0.6, 0.2], "yes", "most of all 4 steps late"),
        ([0, 0, 0, 1], "cannot tell", "exactly 3 steps late.*--shift 3"),
        ([0, 1], "no", "1 step too late"),
    ],
)
def test_a_late_answer_is_the_worlds_lag_unless_it_is_exactly_one_step(response, verdict, words):
    actions = walk(0, 800).actions
    episode = Episode(seen(picture(0), lfilter(response, [1.0], SLIDES[actions], 0)), actions)
    found = alignment([episode])
    assert (found.verdict, bool(re.search(words, found.reason))) == (verdict, True)
    # No world answers before it is asked, however spread its answer.
    early = alignment([spoiled(episode, -len(response))])
    assert (early.verdict, early.shift < 0) == ("no", True)


def laps(seed, way):
    """Along a strip, of which each direction shows its own side."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(2, size=130)
    strip = np.hstack([picture(10 * way + part)[:32] for part in range(8)])
    places = 4 * rng.integers(128) + np.cumsum([0, *(4 * actions + 4)])
    return Episode(strip[:, (places[:, None] + np.arange(32)) % 512].swapaxes(0, 1), actions)


def offset_walk(seed, offset):
    """Its steps keep it on a lattice, which walks with another offset never meet."""
    actions = walk(seed, 100).actions
    frames = seen(picture(0), SLIDES[actions] * [0, 2], (0, offset))
    # Among identical views, rounding would decide which walk is the nearest.
    noise = np.random.default_rng(seed).normal(0, 4, frames.shape)
    return Episode((frames + noise).clip(0, 255).astype(np.uint8), actions)


def short_walk(seed):
    actions = walk(seed, 10).actions
    return Episode(
        seen(picture(0), SLIDES[actions] * [0, 1], (32 * (seed % 2), 4 * (seed // 2))), actions
    )


def jumps(seed):
    actions = walk(seed, 100).actions
    return Episode(seen(picture(0, 160), 4 * SLIDES[actions], (8 * (seed % 2), 16 * seed)), actions)


@pytest.mark.parametrize(
    ("episodes", "words"),
    [
        (lambda: [laps(seed, seed % 2) for seed in range(14)], "driven both ways"),
        (lambda: [offset_walk(seed, 4 * (seed % 2)) for seed in range(14)], "other ways"),
        (lambda: [jumps(seed) for seed in range(14)], "other ways"),
        (lambda: [short_walk(seed) for seed in range(150)], "sees too little"),
    ],
)
def test_walks_that_could_not_meet_prove_no_second_map(episodes, words):
    clips = [Clip(e.frames.astype(np.float32), e.actions) for e in episodes()]
    found = check_single_map(Views(clips))
    assert (found.verdict, words in found.reason) == ("cannot tell", True), found


def test_one_walk_through_a_narrow_passage_joins_two_parts_of_a_map():
    walks = [walk(seed, 100, world=seed % 2) for seed in range(18)]
    clips = [Clip(e.frames.astype(np.float32), e.actions) for e in walks]
    assert check_single_map(Views(clips[:16])).verdict == "no"
    halves = np.concatenate([clips[16].frames[:50], clips[17].frames[50:]])
    found = check_single_map(Views([*clips[:16], Clip(halves, clips[16].actions)]))
    assert (found.verdict, "passes between" in found.reason) == ("cannot tell", True), found


def test_frames_that_never_change_are_named_as_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MAX_FRAMES", 200)
    black = Episode(np.zeros((9001, 4, 4, 3), np.uint8), np.arange(9000) % 3)
    (warning,) = check_for_training(write_recording(tmp_path, [black]))
    assert "sampled steps changes the picture" in warning


@given(st.lists(st.integers(0, 12), min_size=1, max_size=3), st.integers(1, 40), st.booleans())
@settings(max_examples=10)
def test_tiny_and_flat_data_cannot_be_told(tmp_path_factory, lengths, width, vectors):
    episodes = [
        Episode(
            np.zeros((n + 1, 1, width, 3), np.uint8), np.zeros((n, 2)) if vectors else np.arange(n)
        )
        for n in lengths
    ]
    facts = worldclone.inspect(write_recording(tmp_path_factory.mktemp("tiny"), episodes).path)
    assert [check["verdict"] for check in facts["checks"].values()][:3] == ["cannot tell"] * 3


@pytest.mark.parametrize(
    ("options", "failing"),
    [
        (lambda seed: {}, []),
        (lambda seed: {"slips": 0.4}, ["deterministic"]),
        (lambda seed: {"world": seed % 2}, ["single_map"]),
    ],
)
def test_chance_and_second_maps_are_noticed(tmp_path, monkeypatch, options, failing):
    monkeypatch.setattr(sample, "MAX_FRAMES", 1600)
    monkeypatch.setattr(sample, "CLIP_FRAMES", 100)
    data = write_recording(tmp_path, (walk(seed, 1300, **options(seed)) for seed in range(16)))
    found = check_recording(data)
    assert {q: f.verdict for q, f in found.items()} == {
        question: "no" if question in failing else "yes" for question in found
    }


def test_little_data_and_rare_actions_get_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MAX_FRAMES", 200)
    (warning,) = check_for_training(write_recording(tmp_path / "few", [walk(0)]))
    assert "150 steps" in warning
    long = walk(0, 6000)
    long.actions[-3:] = 9
    (warning,) = check_for_training(write_recording(tmp_path / "rare", [long]))
    assert "Action 9 is taken only 3 times" in warning


def test_the_sample_is_bounded_and_reads_only_what_it_needs(tmp_path, monkeypatch):
    episode = walk(0, 500)
    np.savez(tmp_path / "0.npz", frames=episode.frames, actions=episode.actions)
    whole = bytearray((tmp_path / "0.npz").read_bytes())
    whole[len(whole) // 2] ^= 1
    (tmp_path / "0.npz").write_bytes(whole)
    monkeypatch.setattr(sample, "MAX_BYTES", 40 * 32 * 32 * 3)
    (clip,) = sample.draw_sample(worldclone.Recording(tmp_path))
    np.testing.assert_array_equal(clip.frames, episode.frames[:40])


@pytest.mark.parametrize("shift", [-1, 1])
def test_train_stops_at_a_shift_with_a_command_that_repairs_it(tmp_path, shift):
    truth = walk(0, 300)
    data = write_recording(tmp_path / "my walks", [spoiled(truth, shift)])
    with pytest.raises(InputError, match="the actions are shifted") as stop:
        worldclone.train(data, tmp_path / "run", method="vae", preset="tiny")
    assert not (tmp_path / "run").exists()
    command = re.search("`(.*)`", str(stop.value))[1]
    assert worldclone.inspect(data.path)["checks"]["actions_aligned"]["repair"] == command
    with pytest.raises(SystemExit, match=r"^0$"):
        main(shlex.split(command)[1:])
    (repaired,), first = worldclone.Recording(tmp_path / "my walks-aligned"), max(shift, 0)
    np.testing.assert_array_equal(repaired.frames, truth.frames[first:][:300])
    np.testing.assert_array_equal(repaired.actions, truth.actions[first:][:299])


def test_a_world_that_lags_can_still_be_trained_on(tmp_path):
    lagging = [spoiled(walk(0, 300), 1)]
    check_for_training(write_recording(tmp_path / "recorded", lagging, {"policy": "random"}))
    check_for_training(write_recording(tmp_path / "log", lagging, {"timed": True}))
    data = write_recording(tmp_path / "other", lagging)
    worldclone.train(data, tmp_path / "run", method="vae", preset="tiny", size=8, check=False)
    assert (tmp_path / "run/clone.safetensors").exists()


def test_the_contact_sheet_shows_each_episodes_frames(tmp_path):
    greys = [np.arange(10) + 100, np.arange(2) + 200]
    episodes = [
        Episode(np.tile(g.astype(np.uint8)[:, None, None, None], (1, 3, 6, 3)), g[1:])
        for g in greys
    ]
    data, sheet = write_recording(tmp_path / "data", episodes).path, tmp_path / "sheet.png"
    worldclone.inspect(data, sheet=sheet)
    centres = np.asarray(Image.open(sheet))[32::68, 64::132, 0]
    assert centres.tolist() == [list(greys[0]), [200, 201, *[0] * 8]]
    with pytest.raises(InputError, match="already exists"):
        worldclone.inspect(data, sheet=sheet)


def test_a_training_folder_without_a_clone_is_not_taken_for_data(tmp_path):
    (tmp_path / "training.json").write_text("{}")
    with pytest.raises(InputError, match="training has not finished"):
        worldclone.inspect(tmp_path)
