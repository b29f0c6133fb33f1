"""Train a PointNav policy inside a clone, and report its SPL there and in the source.

    pip install stable-baselines3
    worldclone record furnished data/flat
    worldclone train data/flat runs/flat --step-length 0.25
    python examples/pointnav.py runs/flat --depth

The policy is a small MLP without memory. It sees no frame of the source before the test.
"""

import argparse
import json

import gymnasium
import numpy as np
from stable_baselines3 import PPO
from train_policy import Batch

import worldclone
from worldclone.data.frames import resize

NAME = "worldclone:PointNav-v0"
WALKERS = 64
DRAWN_PIXELS, SEEN_PIXELS = 16, (6, 8)
TRAINING_STEPS = 100
"""Of an episode."""
TEST_SEED = 1_000_000


def features(seen, step_length):
    """A batch of observations → the goal, a coarse picture, and how near things are."""
    distance, bearing = seen["goal"].T
    nearness = 4 / (1 + distance / step_length / 4)
    parts = [np.column_stack([nearness, 3 * np.cos(bearing), 3 * np.sin(bearing)])]
    parts.append(resize(seen["rgb"], SEEN_PIXELS) / 255 - 0.5)
    if "depth" in seen:
        parts.append(2 / (1 + seen["depth"][:, 1::2, 1::2] / step_length / 2) - 0.5)
    return np.hstack([part.reshape(len(part), -1) for part in parts]).astype(np.float32)


def score(policy, episodes, **task):
    """The same code for the clone and for its source: only `simulator` differs."""
    ends = []
    with gymnasium.make(NAME, **task) as env:
        for episode in range(episodes):
            seen, info = env.reset(seed=TEST_SEED + episode)
            terminated = truncated = False
            while not (terminated or truncated):
                action = policy({name: value[None] for name, value in seen.items()})
                seen, _, terminated, truncated, info = env.step(action)
            ends.append(info)
    return {name: np.mean([end[name] for end in ends]).round(3) for name in ("success", "spl")}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("clone")
    parser.add_argument("--steps", type=int, default=200_000, help="of training")
    parser.add_argument("--episodes", type=int, default=100, help="of each test")
    parser.add_argument("--max-steps", type=int, default=200, help="of a test's episode")
    parser.add_argument("--depth", action="store_true", help="needs a source that is a mesh")
    parser.add_argument("--trust", action="store_true", help="start a mesh: world")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    clone = worldclone.load(options.clone)
    task = {"path": clone, "size": DRAWN_PIXELS, "depth": options.depth, "trust": options.trust}
    gymnasium.make(NAME, simulator="source", **task).close()  # fails now, and not after training
    batch = Batch(
        gymnasium.make_vec(NAME, WALKERS, max_steps=TRAINING_STEPS, **task),
        lambda seen: features(seen, clone.info.axes.scale),
    )
    model = PPO(
        "MlpPolicy",
        batch,
        n_steps=32,
        batch_size=512,
        n_epochs=4,
        learning_rate=lambda left: 2e-3 * left,
        gamma=0.95,
        ent_coef=0.01,
        policy_kwargs={"net_arch": [128, 64]},
        seed=options.seed,
        device="cpu",
    ).learn(options.steps)

    def trained(seen):
        return model.predict(batch.features(seen))[0][0]

    task["max_steps"] = options.max_steps
    scores = {s: score(trained, options.episodes, simulator=s, **task) for s in ("clone", "source")}
    print(json.dumps(scores, indent=1))


if __name__ == "__main__":
    main()
