from dataclasses import replace

import pytest

from worldclone import InputError, demo
from worldclone.apps.demo import Plan

SMALL = Plan(
    world="maze3",
    size=16,
    step=0.25,
    methods=("vae",),
    preset="tiny",
    episodes=4,
    steps=40,
    held_out_episodes=3,
    held_out_steps=64,
    film_steps=4,
    strip_steps=14,
)


def test_the_demo_leaves_its_files_and_a_second_run_keeps_them(tmp_path):
    results = demo(tmp_path, SMALL)
    assert results["data"]["episodes"] == 3
    assert (tmp_path / "report.html").exists()
    kept = [tmp_path / name for name in ("vae/clone.safetensors", "rollout.gif")]
    times = [path.stat().st_mtime_ns for path in kept]

    (tmp_path / "rollout.png").unlink()
    assert demo(tmp_path, SMALL) == results
    assert (tmp_path / "rollout.png").exists()
    assert [path.stat().st_mtime_ns for path in kept] == times
    with pytest.raises(InputError, match="other settings"):
        demo(tmp_path, replace(SMALL, size=8))


def test_a_folder_of_other_things_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="already exists"):
        demo(tmp_path, SMALL)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
