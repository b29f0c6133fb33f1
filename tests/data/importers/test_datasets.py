import json
import shutil
from pathlib import Path

import gymnasium as gym
import h5py
import hdf5plugin
import minari
import numpy as np
import pyarrow
import pytest
from minari.data_collector import EpisodeBuffer
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pyarrow.parquet import write_table

from worldclone.cli.commands import COMMANDS
from worldclone.data.importers.formats import FORMATS

WRITTEN = Path(__file__).parent / "written"
EPISODES = [np.arange(0, 7), np.arange(7, 11), np.arange(11, 20)]
"""Frame k is a grey of 10 + 12k, and the action taken on seeing it is k."""


def greys(numbers, size=(8, 12)):
    return np.tile((10 + 12 * numbers).astype(np.uint8)[:, None, None, None], (1, *size, 3))


def assert_episodes(data, name, expected=EPISODES):
    assert data.source["format"] == name
    found = sorted(data, key=lambda episode: episode.frames[0, 0, 0, 0])
    for episode, numbers in zip(found, expected, strict=True):
        assert_allclose(episode.frames * 1.0, greys(numbers, data.size), atol=3)
        assert_array_equal(episode.actions.reshape(len(episode), -1)[:, 0], numbers[:-1])


@pytest.mark.parametrize("name", [p.name for p in sorted(WRITTEN.iterdir()) if p.suffix != ".md"])
def test_files_that_their_owners_wrote(imported, name):
    assert_episodes(imported(WRITTEN / name), next(f for f in FORMATS if name.startswith(f)))


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("lerobot-video", "videos/*/*/*.mp4"),
        ("lerobot-video", "data/*/*.parquet"),
        ("lerobot-image", "meta/episodes/*/*.parquet"),
        ("lerobot-image", "meta/info.json"),
        ("dreamer-v3", "*-6.npz"),
        (".", "stable-worldmodel.h5"),
    ],
)
def test_a_cut_file_is_named(source, refused, name, pattern):
    shutil.copytree(WRITTEN / name, source, dirs_exist_ok=True)
    path = max(source.glob(pattern))
    path.write_bytes(path.read_bytes()[:-400])
    refused(source, f"{path.name}: it is not a readable")


def test_an_old_or_partial_lerobot_dataset_is_refused(source, refused):
    shutil.copytree(WRITTEN / "lerobot-video", source, dirs_exist_ok=True)
    info = json.loads((source / "meta/info.json").read_text())
    for change, words in (({"codebase_version": "v1.6"}, "v1.6"), ({"total_episodes": 4}, "3 of")):
        (source / "meta/info.json").write_text(json.dumps(info | change))
        refused(source, words)


@pytest.mark.parametrize(("version", "action"), [("v2.0", "action"), ("v2.1", "actions")])
def test_lerobot_v2_has_files_for_each_episode(source, imported, film, version, action):
    name = "chunk-{episode_chunk:03d}/%sepisode_{episode_index:06d}"
    info = {
        "codebase_version": version,
        "fps": 10,
        "chunks_size": 2,
        "data_path": f"data/{name % ''}.parquet",
        "video_path": f"videos/{name % '{video_key}/'}.mp4",
        "features": {"eye": {"dtype": "video"}, action: {"dtype": "float32"}},
    }
    lines = []
    for index, numbers in enumerate(EPISODES):
        place = {"episode_chunk": index // 2, "episode_index": index, "video_key": "eye"}
        table, video = (source / info[key].format(**place) for key in ("data_path", "video_path"))
        for path in (table, video):
            path.parent.mkdir(parents=True, exist_ok=True)
        columns = {"episode_index": numbers * 0 + index, "frame_index": numbers - numbers[0]}
        write_table(pyarrow.table(columns | {action: [[k, k / 4] for k in numbers]}), table)
        film(video, greys(numbers))
        lines.append(json.dumps({"episode_index": index, "length": len(numbers)}))
    (source / "meta").mkdir()
    (source / "meta/info.json").write_text(json.dumps(info))
    (source / "meta/episodes.jsonl").write_text("\n".join(lines))
    assert_episodes(imported(source), "lerobot")
    assert_allclose(imported(source, rate=5).actions[0][:, 0], [0.5, 2.5, 4.5])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize(("jpeg", "nested"), [(True, False), (True, True), (False, True)])
def test_minari_as_minari_writes_it(source, imported, refused, monkeypatch, storage, jpeg, nested):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(source))
    view, buffers = gym.spaces.Box(0, 255, (32, 40, 3), np.uint8), []
    for numbers in EPISODES:
        seen, blank = greys(numbers, (32, 40)), np.zeros(len(numbers) - 1, bool)
        seen[-1, :8, :8] += nested  # JPEGs of one length and of several are stored differently
        seen = {"eye": seen, "map": seen * 0, "speed": numbers} if nested else seen
        buffers.append(
            EpisodeBuffer(
                observations=seen,
                actions=numbers[:-1],
                rewards=blank * 1.0,
                terminations=blank,
                truncations=blank,
            )
        )
    spaces = gym.spaces.Dict(eye=view, map=view, speed=gym.spaces.Discrete(20))
    minari.create_dataset_from_buffers(
        "walks-v0",
        buffers,
        observation_space=spaces if nested else view,
        action_space=gym.spaces.Discrete(20),
        data_format=storage,
        jpeg_encoding=jpeg,
    )
    if nested:
        refused(source / "walks-v0", "eye, map.*--camera")
    assert_episodes(imported(source / "walks-v0", camera="eye" if nested else None), "minari")


def test_dreamer_v3_joins_each_workers_chunks_and_spans_no_gap(source, imported):
    chunks = {"3-a-b": (0, 5), "1-b-lost": (5, 9), "2-d-0": (14, 20), "0-w-0": (11, 14)}
    for name, (start, stop) in chunks.items():
        numbers = np.arange(start, stop)
        arrays = {"action": numbers, "is_first": np.isin(numbers, (0, 7, 11)), "stepid": numbers}
        np.savez(source / f"{name}-{stop - start}.npz", image=greys(numbers), **arrays)
    expected = [np.arange(*span) for span in ((0, 7), (7, 9), (11, 14), (14, 20))]
    assert_episodes(imported(source), "dreamer-v3", expected)


def test_a_replay_of_memory_maze_is_dreamers(source, imported):
    numbers = np.arange(20)
    arrays = {"action": numbers, "is_first": np.isin(numbers, (0, 7, 11)), "stepid": numbers}
    poses = {"agent_pos": np.zeros((20, 2)), "agent_dir": np.ones((20, 2))}
    np.savez(source / "1-a-0-20.npz", image=greys(numbers), **arrays, **poses)
    assert_episodes(imported(source), "dreamer-v3")


def test_dreamers_key_names_alone_do_not_settle_the_alignment(source, refused):
    numbers = EPISODES[0]
    np.savez(source / "0.npz", image=greys(numbers), action=numbers, is_first=numbers == 0)
    refused(source, "--actions out")


def test_memory_maze_gives_poses_and_counts_its_maps(source, imported, capsys):
    for index, numbers in enumerate(EPISODES):
        np.savez(
            source / f"{index}.npz",
            image=greys(numbers),
            action=np.eye(20, dtype=bool)[numbers - 1],
            agent_pos=np.column_stack([numbers, -numbers]),
            agent_dir=np.tile([0.0, 1.0], (len(numbers), 1)),
            maze_layout=np.tile(np.eye(9, k=index // 2), (len(numbers), 1, 1)),
        )
    data = imported(source)
    assert_episodes(data, "memory-maze")
    assert_allclose(data[1].poses[0], [7, -7, np.pi / 2])
    assert "2 maps" in capsys.readouterr().err


def test_stable_worldmodel_may_be_compressed(source, imported, refused):
    with h5py.File(source / "walks.h5", "w") as file:
        file.create_dataset("pixels", data=greys(np.arange(20)), **hdf5plugin.Blosc())
        file["action"] = np.where(np.isin(range(20), (6, 10, 19)), -(2**63), range(20))
        file["ep_len"], file["ep_offset"] = [7, 4, 9], [0, 7, 11]
    assert_episodes(imported(source), "stable-worldmodel")
    with h5py.File(source / "walks.h5", "a") as file:
        file["ep_len"][2] = 10
    refused(source, "episode 2 lies outside")


@pytest.mark.parametrize("name", ["grwm-maze", "grwm-minecraft"])
def test_the_authors_layouts_name_the_episodes_without_frames(source, imported, capsys, name):
    steps = np.array([(k, 2 * k, 90, k - 1) for k in range(20)], np.float32)
    (source / "obs").mkdir()
    with h5py.File(source / "info.hdf5", "w") as info:
        if name == "grwm-maze":
            info["steps"], info["trajectory_indices"] = steps, [0, 7, 11, 20]
            for index in (0, 2):
                np.save(source / f"obs/{index}.npy", greys(EPISODES[index]).transpose(0, 3, 1, 2))
        else:
            for index, numbers in enumerate(EPISODES):
                rows = np.rec.fromarrays(steps[numbers].T, names="x,y,theta,action")
                info[f"trajectories/trajectory_{index:06d}/data"] = rows
            for index in (0, 2):
                (source / f"obs/{index}").mkdir()
                for t, frame in enumerate(greys(EPISODES[index])):
                    Image.fromarray(frame).save(source / f"obs/{index}/{t:04d}.png")
    data = imported(source)
    assert_episodes(data, name, EPISODES[::2])
    assert_allclose(data[1].poses[1], [12, 24, np.pi / 2], rtol=1e-6)
    assert "its frames are missing" in capsys.readouterr().err


def test_the_help_and_the_manual_list_every_format():
    manual = (Path(__file__).parents[3] / "docs/importing.md").read_text(encoding="utf-8")
    listed = COMMANDS["import"].__annotations__["format"].__metadata__[0].help
    assert all(name in listed and f"| `{name}` |" in manual for name in FORMATS)
