import re
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from worldclone.data.errors import InputError
from worldclone.data.recording import Recording
from worldclone.worlds import make_world
from worldclone.worlds.record import record

# As text, since it also runs as a user's script.
CORRIDOR = """
import gymnasium, numpy as np

class Corridor(gymnasium.Env):
    "Red is the place, green the map. It reuses its buffer, and ends at place 0."
    observation_space = gymnasium.spaces.Box(0, 255, (3, 16, 16), np.uint8)
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def __init__(self, start=4, noisy=False):
        self.start, self.noisy, self.buffer = start, noisy, np.zeros((3, 16, 16), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[0], self.buffer[1] = self.start, self.np_random.integers(256)
        return self.buffer, {}

    def step(self, action):
        self.buffer[0] = min(int(self.buffer[0, 0, 0]) + action, 255)
        self.buffer[2] += self.noisy
        return self.buffer, 0.0, self.buffer[0, 0, 0] == 0, False, {}
"""


@pytest.fixture
def corridor(monkeypatch):
    names = {}
    exec(CORRIDOR, names)

    def make(limit=None, options=None, **kwargs):
        spec = EnvSpec("Corridor-v0", names["Corridor"], max_episode_steps=limit, kwargs=kwargs)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return make_world("gym:Corridor-v0", size=8, **options or {})

    return make


def episodes(world, count, steps=50, policy="explore"):
    return [world.episode(np.random.default_rng(i), steps, policy) for i in range(count)]


def test_actions_lead_from_frame_to_frame_and_an_episode_keeps_its_last_frame(corridor):
    found = episodes(corridor(limit=40), 20)
    for episode in found:
        places = episode.frames[:, 0, 0, 0].astype(int)
        assert np.diff(places).tolist() == episode.actions.tolist()
        assert places[:-1].all()
        assert len(episode) == 40 or places[-1] == 0
    assert min(map(len, found)) < max(map(len, found)) == 40


def test_the_map_seed_fixes_the_map_unless_each_episode_is_reseeded(corridor):
    def maps(**options):
        return {each.frames[0, 0, 0, 1] for each in episodes(corridor(options=options), 6, 2)}

    assert maps(map_seed=7) == {np.random.default_rng(7).integers(256)}
    assert len(maps(reseed=True)) > 4


def test_wandering_gets_further_than_chance_and_wastes_less_time(corridor):
    def moves(policy):
        return np.array([each.actions for each in episodes(corridor(start=128), 15, 100, policy)])

    wandering, chance = moves("explore"), moves("random")
    assert abs(wandering.sum(1)).mean() > 2 * abs(chance.sum(1)).mean()
    assert (wandering == 0).mean() < 0.6 * (chance == 0).mean()


@pytest.mark.parametrize("keyed", [False, True])
def test_other_actions_are_recorded_as_flat_vectors(monkeypatch, keyed):
    taken, mouse = [], gymnasium.spaces.Box(-3, 5, (1, 2), np.float64)

    class Robot(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 255, (8, 8, 3), np.uint8)
        action_space = (
            gymnasium.spaces.Dict(keys=gymnasium.spaces.MultiBinary(3), mouse=mouse)
            if keyed
            else mouse
        )

        def reset(self, *, seed=None, options=None):
            taken.clear()
            return np.zeros((8, 8, 3), np.uint8), {}

        def step(self, action):
            assert action in self.action_space
            taken.append([*action["keys"], *action["mouse"][0]] if keyed else [*action[0]])
            return np.full((8, 8, 3), len(taken), np.uint8), 0, False, False, {}

    monkeypatch.setitem(gymnasium.registry, "Robot-v0", EnvSpec("Robot-v0", Robot))
    world = make_world("gym:Robot-v0", size=8)
    for policy in ("explore", "wander", "random", lambda seen, rng: Robot.action_space.sample()):
        (episode,) = episodes(world, 1, 40, policy)
        assert episode.actions.tolist() == taken
        assert episode.actions[:, -1].std() > 0.5
    assert world.describe()["repeats"]
    with pytest.raises(InputError, match="not allowed"):
        episodes(world, 1, policy=lambda seen, rng: [1, 2, 3])


def test_an_environment_that_does_not_repeat_itself_is_noticed(corridor):
    assert corridor().describe()["repeats"]
    assert not corridor(noisy=True).describe()["repeats"]


def test_a_policy_that_returns_no_action_of_the_environment_is_refused(corridor):
    with pytest.raises(InputError, match=r"2 is not allowed.*-1 to 1"):
        episodes(corridor(), 1, policy=lambda observation, rng: 2)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gym:", "cannot make it"),
        ("gym:CartPol-v1", "Did you mean.*CartPole"),
        ("gym:no_such_module:Room-v0", "No module named"),
        ("gym:CartPole-v1", "no picture"),
        ("gym:Pendulum-v1", "no picture"),
    ],
)
def test_an_unfit_environment_is_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        make_world(name)


def test_a_policy_that_cannot_reach_the_workers_is_refused(corridor, tmp_path):
    corridor()
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be copied"):
        record("gym:Corridor-v0", tmp_path, episodes=1, policy=lambda seen, rng: lock.locked())
    assert not any(tmp_path.iterdir())


def test_a_scripts_own_environment_and_policy_give_the_same_on_any_number_of_cores(tmp_path):
    page = (Path(__file__).parents[2] / "docs/recording-gymnasium.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(.*?)```", page, re.S)[1]
    script = f"""{CORRIDOR}
import worldclone, worldclone.worlds.record as recorder
gymnasium.register("Corridor-v0", "__main__:Corridor")
print("once")  # the script has no main guard
calls = []
def policy(observation, rng):  # has a memory, and draws from the global generator
    calls.append(observation.shape)
    return -1 if len(calls) % 3 == 0 else np.random.randint(-1, 2)
for cores in (1, 2):
    recorder.cpu_count = lambda: cores
    worldclone.record("gym:Corridor-v0", str(cores), episodes=8, steps=14, size=8, policy=policy)
recorder.cpu_count, MyWorld = lambda: 1, Corridor
{example}"""
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "once\n"), done.stderr
    assert re.match(r"\d of 8 episodes ended early", done.stderr)
    one, two = ([each.fingerprint() for each in Recording(tmp_path / name)] for name in "12")
    assert one == two
    assert len(set(one)) == 8
    assert Recording(tmp_path / "data/mine").source["policy"] == "own"
