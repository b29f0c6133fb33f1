"""Small worlds to train on, and forks of the test process that can be killed or joined as ranks."""

import cmath
import math
import signal
import sys
from multiprocessing import get_context

import numpy as np
import pytest
import torch
import torch._dynamo  # which an optimiser imports on first use, and so would every fork
from threadpoolctl import threadpool_limits

from worldclone import record
from worldclone.data.episode import Episode
from worldclone.data.writer import write_recording
from worldclone.survey.mapping.walls import bundle
from worldclone.training.data.dataset import TrainingSet
from worldclone.worlds import make_world

PATIENCE_S = 300
SPEED, TURN = 0.3, math.radians(24)
KEPT_SPEED, KEPT_TURN = 0.6, 0.4
PUSHES = [(0, -1), (0, 1), (1, 0)]


class Fork:
    """Runs `work(*arguments)` on one thread."""

    def __init__(self, work, *arguments):
        def run():
            threadpool_limits(1)  # the parent's threads do not survive a fork
            torch.set_num_threads(1)
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
            sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
            work(*arguments)

        self.process = get_context("fork").Process(target=run)
        self.process.start()

    def status(self):
        self.process.join(PATIENCE_S)
        status = self.process.exitcode
        self.process.kill()
        return status


@pytest.fixture(scope="session")
def fork():
    if torch.accelerator.is_available():
        pytest.skip("a fork cannot use an accelerator: hide it to run this test")
    return Fork


@pytest.fixture
def brief_survey(monkeypatch):
    """Options for a survey of a few steps. Nothing is held out, or it would try every route."""
    monkeypatch.setattr(TrainingSet, "held_out", lambda self: [])
    rounds = {"rounds": 2, "frames": 12, "schedule": {"steps": 16}}
    config = {"survey": {"flat": rounds, "textured": rounds}}
    return {"method": "survey", "preset": "tiny", "config": config, "check": False}


@pytest.fixture(scope="session")
def small_maze(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small") / "data"
    return record("maze3", folder, episodes=16, steps=150, size=16)


def coast(episodes, steps, seed, drag=0.0, delay=None):
    """Walks in a small maze, in which the walker gathers speed, coasts and slides. With a `delay`,
    its commands are vectors of odd scales, which act so many steps late."""
    world, rng = make_world("maze3", size=16), np.random.default_rng(seed)
    for _ in range(episodes):
        world.reset(rng)
        place, heading, velocity, spin = complex(*world.pose[:2]), world.pose.heading, 0j, 0.0
        poses, actions, run = [(place.real, place.imag, heading)], [], []
        commands = [(0, 0)] * (delay or 0)
        for _ in range(steps):
            stuck = actions[-3:] == [2, 2, 2] and abs(velocity) < 0.7 * SPEED
            if stuck or not run:
                action = rng.integers(2) if stuck or rng.random() < 0.4 else 2
                run = [action] * (rng.integers(1, 5) + 3 * stuck) + [2]
            actions.append(run.pop(0))
            commands.append(PUSHES[actions[-1]])
            if delay is not None:
                commands[-1] += rng.uniform(-0.25, 0.25, 2)
            ahead, left = commands[-1 - (delay or 0)]
            spin = KEPT_TURN * spin + (1 - KEPT_TURN) * TURN * left
            # With drag, which grows with speed, a linear model is only an approximation.
            kept = KEPT_SPEED + drag * (1 - abs(velocity) / SPEED)
            velocity = kept * velocity + (1 - KEPT_SPEED) * cmath.rect(SPEED * ahead, heading)
            start, heading = place, heading + spin
            for part in [velocity.real / 20, 1j * velocity.imag / 20] * 20:
                place += part * world.floor.fits((place + part).real, (place + part).imag)
            velocity = place - start
            poses.append((place.real, place.imag, heading))
        if delay is not None:
            actions = np.float32(commands[delay:])[:, ::-1] * np.float32([-400, 0.01])
        yield Episode(world.render(np.float32(poses)), np.array(actions), np.float32(poses))


@pytest.fixture(scope="session")
def coasting():
    return coast


@pytest.fixture
def brief_tracking(brief_survey, monkeypatch, tmp_path):
    """Continuous commands, and options for a survey of them that keeps its map however poor."""
    monkeypatch.setattr(bundle, "FAITHFUL_SHARE", 100)
    steps = {"schedule": {"steps": 8}}
    own = {
        "odometry": steps | {"frames": 600, "stereo_frames": 100},
        "tracking": {"frames": 600, "flat_rounds": 4, "textured_rounds": 1, "steps": 4},
        "flat": {"frames": 8},
        "textured": steps | {"rounds": 1, "frames": 4},
        "contacts": steps,
        "registration": {"attempts": 1, "least_agreement": 0},
        "outliers": {"least_registered_share": 0},
    }
    data = write_recording(tmp_path / "data", coast(8, 100, 0, delay=0))
    return data, brief_survey | {"config": {"survey": own}}
