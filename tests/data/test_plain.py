from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from worldclone import Episode, InputError, Recording

RNG = np.random.default_rng(0)
GOOD = {
    "frames": RNG.integers(256, size=(4, 6, 9, 3), dtype=np.uint8),
    "actions": np.array([2, 0, 7]),
    "poses": RNG.normal(size=(4, 3)),
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"frames": np.asfortranarray(GOOD["frames"])},
        {"actions": GOOD["actions"].astype(np.uint8)},
        {"actions": GOOD["actions"].astype(">i4"), "poses": GOOD["poses"].astype(">f8")},
        {"rewards": np.array([{"never": "unpickled"}])},
    ],
)
def test_every_way_of_saving_gives_the_same_episode(tmp_path, save, change):
    save(tmp_path / "walk.npz", **(GOOD | change))
    (episode,) = Recording(tmp_path)
    for name, array in GOOD.items():
        np.testing.assert_array_equal(getattr(episode, name), array, strict=True)
    assert episode.fingerprint() == Episode(GOOD["frames"], GOOD["actions"]).fingerprint()


def test_files_come_in_natural_order_and_strays_are_ignored(tmp_path):
    for number in (10, 2, 1):
        np.savez(tmp_path / f"walk {number}.npz", frames=GOOD["frames"], actions=[number] * 3)
    for stray in ("._walk 1.npz", "README.txt"):
        (tmp_path / stray).write_text("not an episode")
    data = Recording(tmp_path)
    assert [episode.actions[0] for episode in data] == [1, 2, 10]
    assert not data.has_poses


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"frames": GOOD["frames"] / 255}, "frames are float64"),
        ({"frames": GOOD["frames"].transpose(0, 3, 1, 2)}, r"of shape \(4, 3, 6, 9\)"),
        ({"frames": GOOD["frames"][:, :4]}, "are 4×9, and earlier ones 6×9"),
        ({"actions": [0, 1, 2, 0]}, "4 frames for 4 actions"),
        ({"actions": [0.0, 1.0, 2.0]}, "actions are float64"),
        ({"actions": np.eye(3, dtype=int)}, r"of shape \(3, 3\)"),
        ({"actions": np.array([0, None, 1])}, "actions are object"),
        ({"actions": None}, "it holds frames, poses"),
        ({"poses": GOOD["poses"][:3]}, "not 4 finite triples"),
        ({"poses": GOOD["poses"] * np.nan}, "not 4 finite triples"),
    ],
)
def test_a_wrong_layout_is_refused_by_file_and_cause(tmp_path, change, words):
    np.savez(tmp_path / "0.npz", **GOOD)
    np.savez(tmp_path / "1.npz", **{k: v for k, v in (GOOD | change).items() if v is not None})
    with pytest.raises(InputError, match=rf"1\.npz: .*{words}"):
        Recording(tmp_path)


def write_members(path, **members):
    """Each member is an array, or a header's shape with the bytes that follow it."""
    with ZipFile(path, "w") as archive:
        for name, member in members.items():
            with archive.open(f"{name}.npy", "w") as file:
                if isinstance(member, tuple):
                    header = {"descr": "|u1", "fortran_order": False, "shape": member[0]}
                    np.lib.format.write_array_header_1_0(file, header)
                    file.write(member[1])
                else:
                    np.save(file, member)


@pytest.mark.parametrize(
    ("name", "shape", "words"),
    [
        ("frames", (4, 4097, 9, 3), "limit of 4096 pixels"),
        ("frames", (10**6, 64, 64, 3), "8 GiB an episode"),
        ("actions", (10**12,), "for 4 frames"),
    ],
)
def test_limits_are_checked_from_the_header_alone(tmp_path, name, shape, words):
    write_members(tmp_path / "0.npz", **(GOOD | {name: (shape, b"")}))
    with pytest.raises(InputError, match=words):
        Recording(tmp_path)


def test_a_header_that_understates_its_array_is_refused(tmp_path):
    shrunk = (4, 6, 8, 3), GOOD["frames"].tobytes()
    write_members(tmp_path / "0.npz", **(GOOD | {"frames": shrunk}))
    with pytest.raises(InputError, match="longer than its shape"):
        Recording(tmp_path)[0]


@given(save=st.sampled_from([np.savez, np.savez_compressed]), data=st.data())
@settings(max_examples=200)
def test_damage_is_refused_or_harmless(tmp_path_factory, save, data):
    folder, file = tmp_path_factory.getbasetemp() / "damaged", BytesIO()
    save(file, frames=GOOD["frames"], actions=GOOD["actions"])
    whole = file.getvalue()
    at = data.draw(st.integers(0, len(whole) - 1))
    changed = whole[:at] + bytes([whole[at] ^ data.draw(st.integers(1, 255))]) + whole[at + 1 :]
    folder.mkdir(exist_ok=True)
    (folder / "0.npz").write_bytes(data.draw(st.sampled_from([changed, whole[:at]])))
    try:
        (episode,) = Recording(folder)
    except InputError:
        return
    np.testing.assert_array_equal(episode.frames, GOOD["frames"])
    np.testing.assert_array_equal(episode.actions, GOOD["actions"])


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/formats.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(manual.split("```python\n")[1].split("```")[0], {})
    assert Recording("my-data").size == (64, 64)
