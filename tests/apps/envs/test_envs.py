import re
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from worldclone import InputError

CLONE, WORLD = "worldclone:Clone-v0", "worldclone:World-v0"
MANUAL = Path(__file__).parents[3] / "docs/gymnasium.md"


def colour(x, y, quarter_turns):
    """The toy world's frame."""
    return np.full((4, 4, 3), (32 * x, 32 * y, 64 * quarter_turns), np.uint8)


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize(
    ("name", "clone"),
    [(CLONE, "survey"), (CLONE, "diffusion"), (CLONE, "steered"), (WORLD, "diffusion")],
)
def test_gymnasium_accepts_it(name, clone, request):
    check_env(gymnasium.make(name, path=request.getfixturevalue(clone)).unwrapped)


@pytest.mark.parametrize("imports", ["gymnasium", "worldclone, gymnasium"])
def test_it_is_registered_whichever_is_imported_first(imports):
    code = f"import {imports}, worldclone; print(gymnasium.spec('Clone-v0').vector_entry_point)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "CloneVectorEnv" in done.stdout


def test_the_manuals_examples_run(survey_path):
    blocks = re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    exec("".join(blocks).replace('"runs/maze"', repr(str(survey_path))), {})


def test_a_clone_started_from_real_frames_follows_the_real_world(survey):
    real, clone = (gymnasium.make(name, path=survey) for name in (WORLD, CLONE))
    taken = [2] * 6
    frames = [real.reset(seed=1)[0], *(real.step(action)[0] for action in taken)]
    clone.reset(options={"frames": frames, "actions": taken})
    pairs = np.array([[env.step(a)[0] for env in (real, clone)] for a in [0, 0, 1, 2] * 3], float)
    assert np.square(pairs[:, 0] - pairs[:, 1]).mean() < 0.25 * pairs[:, 0].var(0).mean()


def test_a_world_by_name_is_the_recorded_one(maze_data):
    episode = maze_data[0]
    env = gymnasium.make(WORLD, world="maze3", size=32, moves="right,forward,left")
    env.reset(options={"state": episode.poses[0].tolist()})
    poses = [env.step(action)[4]["pose"] for action in episode.actions[:20]]
    np.testing.assert_allclose(np.array(poses)[:, :2], episode.poses[1:21, :2], atol=1e-4)


@pytest.mark.parametrize("name", [CLONE, WORLD])
def test_a_restored_state_repeats_its_future(name, diffusion):
    env = gymnasium.make(name, path=diffusion).unwrapped
    first, _ = env.reset(seed=0)
    state = env.get_state()
    future = [env.step(action)[0] for action in (0, 1, 1)]
    assert not np.array_equal(first, future[-1])
    np.testing.assert_array_equal(env.set_state(state), first)
    np.testing.assert_array_equal([env.step(action)[0] for action in (0, 1, 1)], future)


def test_a_goal_frame_or_a_function_ends_the_episode(room):
    for task, reward in (
        ({"goal": colour(4, 2, 0), "tolerance": 0.01}, [0, 1]),
        ({"reward": lambda frame: (frame[0, 0, 0] / 32, frame[0, 0, 0] > 100)}, [3, 4]),
    ):
        env = gymnasium.make(CLONE, path=room, **task)
        env.reset(options={"frames": colour(2, 2, 0)})
        # Action 0 is the data's 3, which goes forward.
        assert [env.step(0)[1:3] for _ in range(2)] == list(zip(reward, [False, True], strict=True))


def test_the_vector_environment_resets_on_the_step_after_an_ending(room):
    envs = gymnasium.make_vec(CLONE, 2, path=room, goal=colour(3, 2, 0), max_episode_steps=2)
    assert type(envs).__name__ == "CloneVectorEnv"
    envs.reset(seed=0, options={"frames": [[colour(2, 2, 0)], [colour(0, 0, 1)]]})
    frames, *flags, _ = envs.step([0, 0])
    np.testing.assert_array_equal(frames, [colour(3, 2, 0), colour(0, 1, 1)])
    np.testing.assert_array_equal(flags, [[1, 0], [1, 0], [0, 0]])
    frames, *flags, info = envs.step([0, 0])
    np.testing.assert_array_equal(frames[1], colour(0, 2, 1))
    np.testing.assert_array_equal(flags, [[0, 0], [0, 0], [0, 1]])
    assert info["latent"][0].tolist() in room.starts.latents[:, 0].tolist()

    options = {"reset_mask": np.array([False, True]), "frames": [[colour(5, 5, 2)]]}
    np.testing.assert_array_equal(envs.reset(options=options)[0], [frames[0], colour(5, 5, 2)])
    np.testing.assert_array_equal(envs.step([0, 0])[0][1], colour(4, 5, 2))


@pytest.mark.parametrize("clone", ["survey", "diffusion", "steered"])
def test_a_vectors_walker_moves_as_a_single_one(clone, request):
    clone = request.getfixturevalue(clone)
    envs, env = gymnasium.make_vec(CLONE, 3, path=clone), gymnasium.make(CLONE, path=clone)
    envs.reset(seed=0)
    env.reset(options={"state": envs.get_state()[2]})
    envs.action_space.seed(0)
    for _ in range(4):
        actions = envs.action_space.sample()
        frames = envs.step(actions)[0]
        assert frames in envs.observation_space
        np.testing.assert_allclose(env.step(actions[2])[0], frames[2].astype(int), atol=1)


def test_bad_input_is_refused(room):
    env = gymnasium.make(CLONE, path=room).unwrapped
    env.reset()
    for mistake, words in (
        (lambda: env.step(3), "below 3"),
        (lambda: env.step(-1), "below 3"),
        (lambda: env.reset(options={"frame": colour(0, 0, 0)}), "Did you mean frames"),
        (lambda: env.reset(options={"goal": np.zeros((4, 4, 3))}), "uint8"),
        (lambda: env.set_state(room.spawn(2)), "get_state"),
        (lambda: gymnasium.make(WORLD, path=room), "names no world"),
        (lambda: gymnasium.make(WORLD), "which world"),
    ):
        with pytest.raises(InputError, match=words):
            mistake()


def test_a_module_that_a_clone_names_is_imported_only_on_trust(toy, tmp_path, monkeypatch):
    mark = tmp_path / "imported"
    (tmp_path / "named_by_a_clone.py").write_text(f"open({str(mark)!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    clone = toy.clone(source={"name": "gym:named_by_a_clone:Room-v0"})
    with pytest.raises(InputError, match="trust"):
        gymnasium.make(WORLD, path=clone)
    assert not mark.exists()
    with pytest.raises(InputError, match="cannot make it"):
        gymnasium.make(WORLD, path=clone, trust=True)
    assert mark.exists()
