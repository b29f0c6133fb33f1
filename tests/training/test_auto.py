"""What `auto` decides, between toy clones of known quality. test_pose.py trains real ones."""

import numpy as np
import pytest

import worldclone
from worldclone.clone import Clone
from worldclone.training import methods
from worldclone.training.representation import Representation


@pytest.mark.parametrize(
    ("survey", "holds", "grwm", "trained", "kept"),
    [
        (np.inf, False, np.inf, ["survey"], "survey"),
        (28, False, 5, ["survey", "grwm"], "survey"),
        (28, True, np.inf, ["survey", "grwm"], "grwm"),
        (0, True, 28, ["survey", "grwm"], "grwm"),
    ],
)
def test_rollouts_decide(toy, tmp_path, monkeypatch, survey, holds, grwm, trained, kept):
    order, clones = [], {"survey": toy.clone(good_steps=survey), "grwm": toy.clone(good_steps=grwm)}
    walks = [(np.zeros((2, 4), np.float32), np.zeros(1, int))]

    def method(name):
        notes = {"survey": {"holds": holds}} if name == "survey" else {}
        found = Representation(clones[name].codec, walks, "direct", notes)
        return lambda *_: order.append(name) or found

    for name in clones:
        monkeypatch.setitem(methods.METHODS, name, method(name))
    monkeypatch.setitem(methods.DYNAMICS, "direct", lambda *_: clones[order[-1]].dynamics)
    monkeypatch.setattr(Clone, "save", lambda *_: None)
    clone = worldclone.train(toy.episodes([150] * 12), tmp_path, holdout=0.5, check=False)
    assert (order, clone.info.method) == (trained, kept)
    assert clone.dynamics is clones[kept].dynamics
    assert clone.info.notes["reason"].startswith(f"Chose {kept}")
