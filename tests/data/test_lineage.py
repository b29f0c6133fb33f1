"""A training walk stays one, whatever `import` does to it."""

import numpy as np
import pytest

import worldclone
from worldclone import InputError, import_data
from worldclone.data.writer import write_recording
from worldclone.evaluation.fit import check_fit, unseen_spans


def save_plain(folder, episodes):
    folder.mkdir()
    for index, episode in enumerate(episodes):
        np.savez(folder / f"{index}.npz", frames=episode.frames, actions=episode.actions)
    return worldclone.Recording(folder)


@pytest.mark.parametrize("store", [save_plain, write_recording])
def test_every_copy_shares_a_lineage_with_its_source_and_with_no_other_walk(tmp_path, toy, store):
    source = store(tmp_path / "source", toy.episodes([30, 30], size=(8, 8)))
    shifted = import_data(source.path, tmp_path / "shifted", shift=4)
    small = import_data(source.path, tmp_path / "small", size=4)
    twice = import_data(shifted.path, tmp_path / "twice", shift=-1, size=2)
    for one in (source, shifted, small, twice):
        for other in (source, shifted, small, twice):
            assert one.lineage(0) & other.lineage(0)
            assert not one.lineage(0) & other.lineage(1)


def test_a_clone_of_a_copy_is_not_evaluated_on_the_source(tmp_path, toy):
    source = save_plain(tmp_path / "source", toy.episodes([80, 80], size=(8, 8)))
    copy = import_data(source.path, tmp_path / "copy", shift=4)
    clone = worldclone.train(copy, tmp_path / "run", method="vae", preset="tiny", check=False)
    with pytest.raises(InputError, match="trained on another copy of episode 0") as refusal:
        worldclone.evaluate(tmp_path / "run", source)
    assert "--seed" not in str(refusal.value)
    assert unseen_spans(toy.recording([80], seed=1), {"clone": clone}) == [(0, 0, 80)]


def test_actions_past_int64_are_refused(tmp_path):
    frames, actions = np.zeros((3, 4, 4, 3), np.uint8), np.array([1, 2**63], np.uint64)
    (tmp_path / "source").mkdir()
    np.savez(tmp_path / "source/0.npz", frames=frames, actions=actions)
    for attempt in (
        lambda: worldclone.Recording(tmp_path / "source"),
        lambda: import_data(tmp_path / "source", tmp_path / "out"),
        lambda: write_recording(tmp_path / "out", [worldclone.Episode(frames, actions)]),
    ):
        with pytest.raises(InputError, match=r"2\*\*63 or more"):
            attempt()
    np.savez(tmp_path / "source/0.npz", frames=frames, actions=actions - np.uint64(1))
    assert import_data(tmp_path / "source", tmp_path / "out").actions[0][1] == 2**63 - 1


def test_vectors_with_their_parts_in_another_order_do_not_fit(toy):
    data = toy.recording([5], source={"action_parts": ["throttle", "steering"]})
    check_fit(data, "clone", toy.clone(source=data.source))
    with pytest.raises(InputError, match="--columns in that order"):
        check_fit(data, "clone", toy.clone(source={"action_parts": ["steering", "throttle"]}))
