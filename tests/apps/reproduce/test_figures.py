import tracemalloc

import numpy as np
import pytest

from worldclone.apps.reproduce import long
from worldclone.apps.reproduce.latents import coherence, regularisers
from worldclone.apps.reproduce.places import Atlas, Tracker, jumps, places_visited


def test_coherence_tells_patches_from_scatter():
    rng = np.random.default_rng(0)
    positions = rng.random((20_000, 2))
    patches = (positions * 4).astype(int) @ [4, 1]
    assert coherence(patches, positions) == pytest.approx(1 - 1 / 16, abs=0.005)
    assert coherence(rng.permutation(patches), positions) < 0.005


def test_the_regularisers_of_two_opposite_points():
    clips = np.float32([[[3, 0], [5, 0]], [[-1, 0], [-2, 0]]])
    assert regularisers(clips) == pytest.approx({"slowness": 0, "uniformity": -8}, abs=0.01)


def test_a_film_is_traced_past_a_look_alike_and_through_a_teleport():
    views = np.random.default_rng(0).integers(256, size=(20, 8, 8, 3), dtype=np.uint8)
    views[15] = views[2]
    corridor = np.column_stack([np.arange(20), np.zeros(20, int)])
    tracker = Tracker(Atlas(views.reshape(20, -1).astype(np.float32), corridor))
    # The first chunk ends on the look-alike, so only the second can tell where that was.
    visited = np.repeat([15, 16, 17, 3, 2, 1], 5)
    for chunk in np.split(views[visited], [4, 17]):
        tracker.add(chunk)
    assert tracker.path.tolist() == corridor[visited].tolist()
    assert (places_visited(tracker.path), jumps(tracker.path)) == (6, 1)


def test_a_clone_that_stands_still_is_stuck_and_the_strips_show_the_right_steps(toy, tmp_path):
    atlas = Atlas.of(toy.recording([400] * 10), place_side=0.5)
    (episode,) = toy.episodes([2 + 450], seed=1)
    start, truth = episode.frames[None, :3], episode.frames[None, 3:]

    def watched(good_steps):
        film = long.dream(toy.clone(good_steps=good_steps), start, episode.actions[None])
        return long.watch(tmp_path, film, np.split(truth, [100, 200, 300, 400], 1), atlas, 450)[0]

    stuck, exact = watched(135), watched(np.inf)
    assert exact["error"] == [0]
    assert min(exact["places"][0]) > 1
    assert stuck["places"][0] == exact["places"][0][:3] + [1] * 7
    assert stuck["error_at"]["100"][0] == 0 < stuck["error_at"]["400"][0]
    with np.load(tmp_path / long.FILM) as film:
        for step in (10, 100, 396, 450):
            assert (film[str(step)][0] == episode.frames[2 + step]).all()


def test_a_longer_film_keeps_no_more_frames(tmp_path):
    chunk = np.zeros((1, long.CHUNK_STEPS, 32, 32, 3), np.uint8)
    atlas = Atlas(np.zeros((1, 192), np.float32), np.zeros((1, 2), int))

    def peak(chunks):
        films = [(chunk.copy() for _ in range(chunks)) for _ in range(2)]
        tracemalloc.start()
        long.watch(tmp_path, *films, atlas, chunks * long.CHUNK_STEPS)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    short = peak(5)
    assert peak(40) < short + 2 * chunk.nbytes
