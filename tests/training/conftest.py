"""Forks of the test process: they can be killed or made a team, and need not import PyTorch."""

import signal
import sys
from multiprocessing import get_context

import pytest
import torch
import torch._dynamo  # which an optimiser imports on first use, and so would every fork
from threadpoolctl import threadpool_limits

from worldclone import record
from worldclone.training.corpus import Corpus

PATIENCE_S = 300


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
    monkeypatch.setattr(Corpus, "held_out", lambda self: [])
    rounds = {"rounds": 2, "frames": 12, "schedule": {"steps": 16}}
    config = {"survey": {"flat": rounds, "textured": rounds}}
    return {"method": "survey", "preset": "tiny", "config": config, "check": False}


@pytest.fixture(scope="session")
def small_maze(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small") / "data"
    return record("maze3", folder, episodes=16, steps=150, size=16)
