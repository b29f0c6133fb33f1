"""Training in a world that is not made of walls."""

import numpy as np
import pytest

from worldclone import load, record, train

BRIEF = {"rounds": 1, "frames": 16, "schedule": {"steps": 30}}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return record(
        "village", tmp_path_factory.mktemp("village") / "data", episodes=12, steps=40, size=16
    )


def oracle(data, folder, flat_rounds=1, **voxels):
    walls = {"flat": BRIEF | {"rounds": flat_rounds}, "textured": BRIEF}
    config = {"survey": walls | {"voxels": {"above": 0.01} | voxels}}
    train(data, folder, method="oracle", preset="tiny", config=config, check=False)
    return load(folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kept")


@pytest.fixture(scope="module")
def kept(data, folder):
    return oracle(data, folder, flat_rounds=4)


def test_walls_that_cannot_draw_the_world_are_given_up_before_their_textures(kept, folder):
    log = (folder / "log.jsonl").read_text()
    assert "walls and camera 3/4" in log
    assert "walls and camera 4/4" not in log
    assert "textures" not in log


def test_voxels_are_kept_only_if_they_beat_the_walls(data, kept, tmp_path):
    idle = oracle(data, tmp_path, rays=1, colour_rate=1e-6)
    assert (kept.codec.scene.kind, idle.codec.scene.kind) == ("voxels", "walls")
    errors = [clone.info.notes["oracle"]["decoder_mse"] for clone in (kept, idle)]
    assert errors[0] < 0.7 * errors[1]


def test_voxels_are_exported(kept, tmp_path):
    pytest.importorskip("onnxscript")
    from onnxruntime import InferenceSession

    from worldclone import export

    export(kept, tmp_path / "out")
    state = kept.spawn(5, seed=3)
    [frames] = InferenceSession(tmp_path / "out/decode.onnx").run(None, {"latent": state.latent})
    assert np.abs(frames.astype(int) - kept.decode(state)).mean() < 0.1
