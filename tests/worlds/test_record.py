import re
from pathlib import Path

import numpy as np
import pytest

from worldclone.data.errors import InputError
from worldclone.data.recording import Recording
from worldclone.worlds import make_world, rebuild_world
from worldclone.worlds.record import record

SMALL = {"episodes": 3, "steps": 12, "size": 16}


def fingerprints(recording):
    return [recording[i].fingerprint() for i in range(len(recording))]


def test_an_episode_depends_on_the_seeds_and_its_number_alone(tmp_path):
    three = fingerprints(record("maze3", tmp_path / "three", **SMALL))
    two = fingerprints(record("maze3", tmp_path / "two", **SMALL | {"episodes": 2}))
    other = fingerprints(record("maze3", tmp_path / "other", seed=1, **SMALL))
    assert two == three[:2]
    assert len({*three, *other}) == 6


def test_the_source_rebuilds_the_world_without_its_drawing(tmp_path):
    drawing = tmp_path / "maze.txt"
    drawing.write_text("####\n#..#\n#.1#\n####\n")
    options = {"step": 0.3, "turn": 17, "moves": "right, backward, forward", "map_seed": 4}
    record(drawing, tmp_path / "data", **SMALL, **options)
    drawing.unlink()
    recording = Recording(tmp_path / "data")
    world = rebuild_world(recording.source)
    assert world.action_names == ("right", "backward", "forward")
    assert recording.source == world.describe() | {"seed": 0, "policy": "explore"}
    assert np.array_equal(world.render(recording[2].poses), recording[2].frames)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"world": "maze-9"}, "Did you mean maze9"),
        ({"episodes": 0}, "episodes: 0"),
        ({"steps": 2.5}, "steps: 2.5"),
        ({"steps": 10**6, "size": 1024}, "limit"),
        ({"size": 4}, "size: 4"),
        ({"size": (8, 8, 3)}, "height and width"),
        ({"seed": -1}, "seed: -1"),
        ({"map_seed": 2**40}, "map_seed"),
        ({"policy": "explor"}, "Did you mean explore"),
        ({"step": 1.5}, "0.01 to 1"),
        ({"step": float("nan")}, "step: nan"),
        ({"turn": 0.26}, "degrees"),
        ({"moves": ["forward", "lefty"]}, "Did you mean left"),
        ({"moves": ["forward", "left", "left"]}, "twice"),
        ({"moves": ["forward", "forward-left"]}, "left or right"),
        ({"physics": True}, "no physics"),
        ({"moves": "forward,left,look-up"}, "cannot tilt"),
        ({"world": "memory-maze-3", "physics": True, "moves": ""}, "there are none"),
        ({"world": "furnished", "inertia": 0.5}, "Add --physics"),
        ({"world": "furnished", "physics": True, "inertia": 1}, "0 to 0.95"),
        ({"world": "mesh:room.glb", "up": "w"}, "up"),
        ({"world": "mesh:room.glb", "scale": 0}, "scale"),
        ({"world": "mesh:room.glb"}, "no such file"),
        ({"box": "0,0,9,9"}, "no box"),
        ({"world": "gym:CartPole-v1", "turn": 30}, "no turn"),
        ({"world": "doom-my-way-home", "step": 5}, "no step"),
        ({"policy": lambda frame: 0}, "two arguments"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        record(out=tmp_path / "data", **{"world": "maze3"} | SMALL | options)
    assert not (tmp_path / "data").exists()


def test_a_users_policy_sees_the_frames_of_a_built_in_world():
    def policy(frame, rng):
        return np.array([frame.sum() % 3])

    world = make_world("maze3", size=16)
    episode = world.episode(np.random.default_rng(0), 12, policy)
    assert episode.actions.tolist() == (episode.frames[:-1].sum((1, 2, 3)) % 3).tolist()
    assert np.array_equal(world.render(episode.poses), episode.frames)


def test_physics_takes_no_step():
    with pytest.raises(InputError, match="sets the step"):
        make_world("memory-maze-9", physics=True, step=0.2)


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError):
        record("maze3", tmp_path, **SMALL)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_the_examples_of_the_manual_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/worlds.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    Path("ring.txt").write_text(re.search(r"```text\n(.*?)```", page, re.S)[1])
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    assert names["frame"].shape == (48, 64, 3)
    assert names["picture"].shape == (256, 256, 3)
