import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from worldclone import Episode, InputError, Recording
from worldclone.data import writer
from worldclone.data.writer import write_recording


def noise(steps, size=(2, 3), poses=True, seed=0):
    rng = np.random.default_rng([seed, steps])
    frames = rng.integers(256, size=(steps + 1, *size, 3), dtype=np.uint8)
    walk = rng.normal(size=(steps + 1, 3)) if poses else None
    rest = rng.normal(size=(steps + 1, 2)) if poses and steps % 2 else None
    return Episode(frames, rng.integers(-5, 2**40, steps), walk, height_pitch=rest)


def assert_same(found, expected):
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        for name in ("frames", "actions", "poses", "height_pitch"):
            np.testing.assert_array_equal(getattr(one, name), getattr(other, name), strict=True)


@given(
    shapes=st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=1, max_size=12),
    size=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    shard_bytes=st.integers(1, 2000),
)
@settings(max_examples=15)
def test_any_episodes_come_back_exactly(tmp_path_factory, shapes, size, shard_bytes):
    episodes = [noise(steps, size, poses, seed) for seed, (steps, poses) in enumerate(shapes)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "SHARD_BYTES", shard_bytes)
        data = write_recording(tmp_path_factory.mktemp("data"), episodes, {"name": "é"})
    assert_same(data, episodes)
    assert_same([data[-1], *data[::2]], [episodes[-1], *episodes[::2]])
    assert (data.size, data.source) == (size, {"name": "é"})
    assert data.has_poses == all(poses for _, poses in shapes)


def test_h5py_alone_reads_the_documented_layout(tmp_path):
    episodes = [noise(2), noise(3)]
    write_recording(tmp_path, episodes)
    assert json.loads((tmp_path / "recording.json").read_text())["shards"] == [2]
    with h5py.File(tmp_path / "shard-00000.h5") as shard:
        arrays = [shard["1"][name][()] for name in ("frames", "actions", "poses")]
        rest = shard["1"]["height_pitch"][()]
    assert_same([Episode(*arrays, height_pitch=rest)], episodes[1:])


@pytest.fixture(scope="module", params=["shard-00000.h5", "recording.json"])
def stored(request, tmp_path_factory):
    episodes = [noise(3), noise(1)]
    path = write_recording(tmp_path_factory.mktemp("data"), episodes).path / request.param
    return path, path.read_bytes(), episodes


@given(data=st.data())
@settings(max_examples=150)
def test_damage_is_refused_or_harmless(stored, data):
    path, whole, episodes = stored
    # Most of a small shard is padding, which would swallow most of the examples.
    at = data.draw(st.sampled_from(np.flatnonzero(list(whole)).tolist()))
    changed = whole[:at] + bytes([whole[at] ^ data.draw(st.integers(1, 255))]) + whole[at + 1 :]
    path.write_bytes(data.draw(st.sampled_from([changed, whole[:at]])))
    try:
        found = list(Recording(path.parent))
    except InputError:
        return
    assert_same(found, episodes)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "Upgrade worldclone"),
        ({"shards": [1]}, "it has 2 episodes, and recording.json says 1"),
        ({"shards": [2, 1]}, "shard-00001.h5: it is missing"),
        ({"shards": [float("inf")]}, "recording.json: it is damaged"),
        ({"format": "other"}, "recording.json: it is damaged"),
    ],
)
def test_a_wrong_manifest_is_refused(tmp_path, change, words):
    manifest = write_recording(tmp_path, [noise(1), noise(2)]).path / "recording.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(InputError, match=words):
        Recording(tmp_path)


def test_a_manifest_saved_on_windows_still_reads(tmp_path):
    manifest = write_recording(tmp_path, [noise(1)]).path / "recording.json"
    manifest.write_text(manifest.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert_same(Recording(tmp_path), [noise(1)])


def test_what_is_no_recording_is_named(tmp_path):
    (write_recording(tmp_path / "cut", [noise(1)]).path / "recording.json").unlink()
    cases = {"cut": "never finished", "cut/shard-00000.h5": "a file", "no": "no such", "": "no epi"}
    for name, words in cases.items():
        with pytest.raises(InputError, match=words):
            Recording(tmp_path / name)


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "shard-00000.h5").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        write_recording(tmp_path, [noise(1)])
    assert (tmp_path / "shard-00000.h5").read_text() == "mine"


def test_a_failure_midway_leaves_the_folder_empty(tmp_path, monkeypatch):
    def interrupted():
        yield from (noise(1), noise(2))
        raise KeyboardInterrupt

    monkeypatch.setattr(writer, "SHARD_BYTES", 1)
    with pytest.raises(KeyboardInterrupt):
        write_recording(tmp_path, interrupted())
    with pytest.raises(InputError, match="episode 1: its frame size differs"):
        write_recording(tmp_path, [noise(1), noise(1, size=(3, 3))])
    with pytest.raises(InputError, match="no episodes to write"):
        write_recording(tmp_path, [])
    assert list(tmp_path.iterdir()) == []


FULL_DISK = """
import resource, sys
import numpy as np
from worldclone import Episode, InputError
from worldclone.data.writer import write_recording

episode = Episode(np.ones((9, 16, 16, 3), np.uint8), np.zeros(8, int), np.zeros((9, 3)))
for room in range(0, 16_000, 500):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        write_recording(sys.argv[1], [episode] * 2)
    except InputError as error:
        print(error.cause)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on file sizes")
def test_a_disk_that_fills_at_any_point_gives_a_message_and_no_leftovers(tmp_path):
    command = [sys.executable, "-B", "-c", FULL_DISK, tmp_path]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout.splitlines() == ["it cannot be written (File too large)"] * 32
    assert list(tmp_path.iterdir()) == []
