import os
from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import worldclone
from worldclone.data.importers import take
from worldclone.data.opening import as_recording

RNG = np.random.default_rng(0)
FRAMES = RNG.integers(256, size=(6, 5, 7, 3), dtype=np.uint8)
ACTIONS = np.array([2, 0, 1, 1, 2])
GOOD = {"frames": FRAMES, "actions": ACTIONS}

PIXELS = [
    lambda f: f,
    lambda f: f.astype(">i8"),
    lambda f: f.astype(np.float32),
    lambda f: f / 255,
    lambda f: (f / 255).astype(np.float16),
    lambda f: f / 127.5 - 1,
]
LAYOUTS = [lambda f: f, lambda f: f.transpose(0, 3, 1, 2), np.asfortranarray]
SPELLINGS = [
    lambda a: a.astype(np.uint8),
    lambda a: a.astype(np.float16),
    lambda a: a[:, None] * 1.0,
    lambda a: np.eye(3)[a],
    lambda a: np.eye(4, dtype=bool)[a][:, None],
    lambda a: np.array(["Ahead", "left ", "right"])[a],
    lambda a: np.array([b"a", b"b", b"c"])[a],
]


@given(
    st.tuples(*map(st.sampled_from, (PIXELS, LAYOUTS, SPELLINGS))),
    st.sampled_from([("frames", "actions"), ("obs", "act"), ("RGB", "Action"), ("cam", "a")]),
    st.sampled_from([None, "into", "out"]),
    st.booleans(),
    st.integers(1, 1000),
)
def test_every_way_of_saving_gives_the_same_episode(
    tmp_path_factory, ways, keys, alignment, alpha, piece
):
    (pixels, layout, spell), folder = ways, tmp_path_factory.mktemp("npz")
    frames = np.pad(FRAMES, [(0, 0)] * 3 + [(0, alpha)], constant_values=255)
    actions = {None: ACTIONS, "into": np.r_[0, ACTIONS], "out": np.r_[ACTIONS, 0]}[alignment]
    arrays = dict(zip(keys, (layout(pixels(frames)), spell(actions)), strict=True))
    np.savez_compressed(folder / "walk.npz", **arrays, info=np.array([{"never": "read"}]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(take, "PIECE_VALUES", piece)
        (episode,) = worldclone.import_data(folder / "walk.npz", folder / "out", actions=alignment)
    assert_array_equal(episode.frames, FRAMES, strict=True)
    assert_array_equal(episode.actions, ACTIONS, strict=True)


@pytest.mark.parametrize("grey", [FRAMES[..., 0], FRAMES[..., :1], FRAMES[:, None, ..., 0]])
def test_grey_is_repeated(source, imported, grey):
    np.savez(source / "0.npz", frames=grey, actions=ACTIONS)
    assert_array_equal(imported(source)[0].frames, FRAMES[..., [0, 0, 0]])


def test_all_episodes_decide_the_range_and_the_spelling_together(source, imported):
    bright = FRAMES | 128
    np.savez(source / "walk 2.npz", frames=bright / 127.5 - 1, actions=np.eye(2)[ACTIONS % 2])
    np.savez(source / "walk 10.npz", frames=FRAMES / 127.5 - 1, actions=np.full((5, 2), 0.25))
    (source / "._walk 1.npz").write_text("left by macOS")
    first, second = imported(source)
    assert_array_equal([first.frames, second.frames], [bright, FRAMES])
    assert_array_equal(first.actions, np.eye(2, dtype=np.float32)[ACTIONS % 2], strict=True)


@pytest.mark.parametrize(("shift", "frames", "actions"), [(1, 1, 0), (-2, 0, 2)])
def test_a_shift_moves_actions_against_frames_and_poses(source, imported, shift, frames, actions):
    poses, steps = RNG.normal(size=(6, 3)), 5 - abs(shift)
    np.savez(source / "0.npz", frames=FRAMES, actions=list("abcde"), poses=poses)
    again = imported(imported(source).path, shift=shift)
    assert_array_equal(again[0].frames, FRAMES[frames:][: steps + 1])
    assert_array_equal(again[0].poses, poses[frames:][: steps + 1])
    assert_array_equal(again[0].actions, np.arange(actions, actions + steps))
    assert again.action_names == list("abcde")
    assert_array_equal(imported(again.path, names="e,d,c,b,a")[0].actions, 4 - again[0].actions)


def test_what_is_left_out_is_said(source, imported, capsys):
    np.savez(source / "0.npz", **GOOD, poses=np.zeros((6, 7)))
    np.savez(source / "1.npz", frames=FRAMES[:1], actions=[])
    data = imported(source, size=4)
    assert (len(data), data.size, data.has_poses, data.source["skipped"]) == (1, (3, 4), False, 1)
    errors = capsys.readouterr().err
    assert "1.npz: it has too few frames" in errors
    assert "poses are left out" in errors


class Trap:
    def __reduce__(self):
        return os.abort, ()


STACK = np.lib.stride_tricks.sliding_window_view(RNG.integers(256, size=(9, 5, 7)), 4, 0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"actions": np.r_[ACTIONS, 0]}, "6 frames and 6 actions.*--actions out.*--actions into"),
        ({"actions": ACTIONS[:3]}, "6 frames for 3 actions"),
        ({"actions": [0, 1, np.nan, 1, 0]}, "action 2 .* NaN"),
        ({"actions": np.array([Trap()] * 5)}, "object array"),
        ({"actions": np.zeros((5, 2))}, "vectors of 2, and earlier ones single numbers"),
        ({"actions": np.zeros((5, 300))}, "300 parts"),
        ({"actions": np.full(5, 1e300)}, "past 2"),
        ({"actions": 3}, r"of shape \(\)"),
        ({"actions": None}, "no actions"),
        ({"frames": np.array([Trap()] * 6)}, "object array"),
        ({"frames": FRAMES[:, :4]}, "4×7, and earlier ones are 5×7"),
        ({"frames": FRAMES[:0]}, "no frames"),
        ({"frames": FRAMES[..., :2]}, "1, 3 or 4 channels"),
        ({"frames": FRAMES.reshape(6, -1)}, r"of shape \(6, 105\)"),
        ({"frames": np.where(FRAMES > 250, np.nan, 0.5)}, "NaN"),
        ({"frames": FRAMES / 60 - 2}, "run from -2 to 2.25"),
        ({"frames": STACK}, "stack of the last four frames"),
        ({"frames": None, "left": FRAMES, "right": FRAMES}, "left, right.*--camera"),
        ({"poses": np.full((6, 3), np.inf)}, "finite triples"),
    ],
)
def test_bad_arrays_are_refused_by_file_and_cause(source, refused, change, words):
    np.savez(source / "0.npz", **GOOD)
    np.savez(source / "1.npz", **{k: v for k, v in (GOOD | change).items() if v is not None})
    refused(source, rf"1\.npz: .*{words}")


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-30], lambda b: b[:400] + b[401:]])
def test_a_damaged_file_is_refused(source, refused, damage):
    for name in "012":
        np.savez(source / f"{name}.npz", **GOOD)
    (source / "1.npz").write_bytes(damage((source / "1.npz").read_bytes()))
    refused(source, r"1\.npz: it is not a readable")


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ((6, 3, 9, 4097), "4096 pixels"),
        ((10**6, 64, 64, 3), "8 GiB"),
        ((10**8, 1, 1), "10,000,000"),
        ((6, 5, 7, 3), "shorter than its shape"),
    ],
)
def test_limits_are_checked_from_the_header_alone(source, refused, shape, words):
    with ZipFile(source / "0.npz", "w") as archive:
        with archive.open("frames.npy", "w") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        with archive.open("actions.npy", "w") as file:
            np.save(file, ACTIONS)
    refused(source, words)


def test_bad_paths_and_options_are_refused(source, refused):
    refused(source, "no episodes in a known format")
    refused(source / "nothing", "no such file")
    (source / "train").mkdir()
    np.savez(source / "train/0.npz", **GOOD)
    refused(source, "one of its folders that does: train")
    refused(source.parent, "inside the source")
    refused(source, "no episodes of the format npz", format="npz")
    refused(source / "train", "not a readable Minari file", format="minari")
    refused(source / "train", "Did you mean into", actions="in")
    refused(source / "train", "not all among the 2 numbers", names="a,b")
    refused(source / "train", "repeated name", names="a,A")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"frames": FRAMES / 255}, "float64.*worldclone import .*source NEW_FOLDER"),
        ({"actions": np.eye(3)[ACTIONS]}, "one-hot.*worldclone import"),
        ({"actions": np.r_[ACTIONS, 0]}, "worldclone import.*--actions out"),
        ({"actions": ACTIONS[:2]}, r"Save T\+1 frames"),
    ],
)
def test_data_that_import_would_take_is_sent_there(source, change, words):
    np.savez(source / "0.npz", **(GOOD | change))
    with pytest.raises(worldclone.InputError, match=words):
        as_recording(source)
