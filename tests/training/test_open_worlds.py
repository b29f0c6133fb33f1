"""Training in a world that is not made of walls."""

import pytest

from worldclone import load, record, train

BRIEF = {"rounds": 1, "frames": 16, "schedule": {"steps": 30}}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return record(
        "village", tmp_path_factory.mktemp("village") / "data", episodes=8, steps=20, size=16
    )


def oracle(data, folder, **volume):
    config = {"survey": {"flat": BRIEF, "textured": BRIEF, "volume": volume}}
    train(data, folder, method="oracle", preset="tiny", config=config, check=False)
    return load(folder)


def test_a_volume_is_kept_only_if_it_beats_the_walls(data, tmp_path):
    kept = oracle(data, tmp_path / "kept", above=0.01)
    idle = oracle(data, tmp_path / "idle", above=0.01, schedule={"steps": 1})
    assert (kept.codec.scene.spec.volume_levels, idle.codec.scene.spec.volume_levels) == (2, 0)
    errors = [clone.info.notes["oracle"]["decoder_mse"] for clone in (kept, idle)]
    assert errors[0] < 0.7 * errors[1]
