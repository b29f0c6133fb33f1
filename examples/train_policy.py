"""Train a policy inside a clone with Stable-Baselines3, and then try it in the source.

    pip install stable-baselines3
    worldclone record maze3 data/maze3
    worldclone train data/maze3 runs/maze3
    python examples/train_policy.py runs/maze3

The task is to walk up to the red disc on the floor. The policy and the reward see frames alone, and
no real one before the test. It takes about two minutes on one core.
"""

import argparse
import json

import gymnasium
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv

import worldclone
from worldclone.data.frames import resize

WALKERS = 64
EPISODE_STEPS = 50
SEEN_PIXELS = (8, 12)
TEST_SEED = 1_000_000


def at_the_disc(frame):
    """The reward, and whether the episode ends: is the ground just ahead pure red?"""
    red, green, blue = frame[-1, frame.shape[1] // 2].tolist()
    found = red > 100 and red > 2.8 * max(green, blue)
    return float(found), found


def features(frames):
    """(B, H, W, 3) → a coarse picture, flat, on which a small MLP learns in minutes."""
    return resize(frames, SEEN_PIXELS).reshape(len(frames), -1).astype(np.float32) / 64 - 2


class Batch(VecEnv):
    """Our vector environment in Stable-Baselines3's terms, where an ending resets at once."""

    def __init__(self, envs, features):
        self.envs, self.features = envs, features
        shape = features(envs.observation_space.sample()).shape[1:]
        seen = gymnasium.spaces.Box(-np.inf, np.inf, shape)
        super().__init__(envs.num_envs, seen, envs.single_action_space)

    def reset(self):
        return self.features(self.envs.reset(seed=self._seeds[0])[0])

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        frames, rewards, terminated, truncated, _ = self.envs.step(self.actions)
        seen, ended = self.features(frames), terminated | truncated
        infos = [
            {"terminal_observation": last, "TimeLimit.truncated": cut}
            for last, cut in zip(seen, truncated & ~terminated, strict=True)
        ]
        if ended.any():
            seen = self.features(self.envs.reset(options={"reset_mask": ended})[0])
        return seen, rewards, ended, infos

    def get_attr(self, attr_name, indices=None):
        return [getattr(self.envs, attr_name)] * self.num_envs

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False] * self.num_envs

    def close(self):
        self.envs.close()

    set_attr = env_method = None  # PPO uses neither


def success_rate(name, policy, episodes, **task):
    """The same code for the clone and for the source: only `name` differs."""
    reached = 0
    with gymnasium.make(name, **task) as env:
        for episode in range(episodes):
            frame, _ = env.reset(seed=TEST_SEED + episode)
            terminated = truncated = False
            while not (terminated or truncated):
                frame, _, terminated, truncated, _ = env.step(policy(frame))
            reached += terminated
    return reached / episodes


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("clone")
    parser.add_argument("--steps", type=int, default=100_000, help="of training")
    parser.add_argument("--episodes", type=int, default=200, help="of each test")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    clone = worldclone.load(options.clone)
    task = {"path": clone, "reward": at_the_disc, "max_episode_steps": EPISODE_STEPS}

    model = PPO(
        "MlpPolicy",
        Batch(gymnasium.make_vec("worldclone:Clone-v0", WALKERS, **task), features),
        n_steps=32,
        batch_size=256,
        n_epochs=6,
        learning_rate=1e-3,
        gamma=0.96,
        ent_coef=0.01,
        seed=options.seed,
        device="cpu",
    ).learn(options.steps)

    def trained(frame):
        return model.predict(features(frame[None])[0])[0]

    def untrained(frame):
        return rng.integers(len(clone.info.actions))

    rng = np.random.default_rng(options.seed)
    rates = {
        "in_clone": success_rate("worldclone:Clone-v0", trained, options.episodes, **task),
        "in_world": success_rate("worldclone:World-v0", trained, options.episodes, **task),
        "random_in_world": success_rate("worldclone:World-v0", untrained, options.episodes, **task),
    }
    print(json.dumps(rates, indent=1))


if __name__ == "__main__":
    main()
