"""`record` and `import`, stopped and run again."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from worldclone import InputError, Recording, import_data, record
from worldclone.data import writer
from worldclone.data.locks import exclusive
from worldclone.worlds.world import PlanarWorld

SMALL = {"episodes": 5, "steps": 6, "size": 8}
posix = pytest.mark.skipif(os.name != "posix", reason="it needs forks and signals")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def save_walks(folder, count, steps=6, side=8):
    folder.mkdir()
    rng = np.random.default_rng(0)
    for index in range(count):
        frames = rng.integers(256, size=(steps + 1, side, side, 3), dtype=np.uint8)
        np.savez(folder / f"walk-{index}.npz", frames=frames, actions=rng.integers(3, size=steps))
    return folder


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """A recording that Ctrl-C stopped in its fourth episode, and the numbers of episodes made."""
    made, episode = [], PlanarWorld.episode

    def interrupted(*job):
        made.append(job[1].bit_generator.seed_seq.entropy[-1])
        if len(made) == 4:
            raise KeyboardInterrupt
        return episode(*job)

    monkeypatch.setattr(PlanarWorld, "episode", interrupted)
    with pytest.raises(KeyboardInterrupt):
        record("maze3", tmp_path / "data", **SMALL)
    return tmp_path / "data", made


@posix
@pytest.mark.parametrize(
    "line",
    [
        "SIGKILL record maze3 --episodes 24 --steps 20 --size 16",
        "SIGKILL import walks --size 16",
    ],
)
def test_kills_at_random_times_change_no_byte(tmp_path, line):
    save_walks(tmp_path / "walks", 24, steps=20, side=24)
    command = [sys.executable, Path(__file__).with_name("interrupt.py"), *line.split()]
    alone = {"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | alone, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    stops = json.loads(done.stdout)
    assert any(shards and found is None for _, shards, found in stops)
    assert {found for *_, found in stops} <= {None, 24}
    for broken in tmp_path.glob("broken-*"):
        assert contents(broken) == contents(tmp_path / "unbroken")


def test_ctrl_c_saves_every_episode_and_says_how_to_go_on(capsys, stopped, tmp_path):
    folder, made = stopped
    assert "3 episodes are saved" in (said := capsys.readouterr().err)
    assert "Run the same command again" in said
    for opening in (Recording, lambda path: import_data(path, tmp_path / "copy")):
        with pytest.raises(InputError, match="it is unfinished"):
            opening(folder)
    record("maze3", folder, **SMALL)
    assert made[4:] == [0, 3, 4]  # the first is made again, to be compared
    assert contents(folder) == contents(record("maze3", tmp_path / "unbroken", **SMALL).path)
    assert len(record("maze3", folder, **SMALL)) == 5


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 1, "steps": 7}, "seed was 0 and is now 1; steps was 6 and is now 7"),
        ({"episodes": 4}, "episodes was 5 and is now 4"),
        ({"turn": 30}, "turn was 20.0 and is now 30.0"),
        ({"parts": 2}, "parts was 1 and is now 2"),
    ],
)
def test_other_settings_are_named_and_nothing_is_touched(stopped, change, words):
    folder, _ = stopped
    for _ in ("unfinished", "finished"):
        before = contents(folder)
        with pytest.raises(InputError, match=words):
            record("maze3", folder, **SMALL | change)
        assert contents(folder) == before
        record("maze3", folder, **SMALL)


def test_a_world_that_has_changed_under_its_settings_is_refused(stopped, monkeypatch):
    monkeypatch.setattr(PlanarWorld, "advance", lambda self, action: None)
    with pytest.raises(InputError, match="first episode comes out differently"):
        record("maze3", stopped[0], **SMALL)


def test_an_import_knows_its_source_by_content(tmp_path):
    source, out = save_walks(tmp_path / "walks", 3), tmp_path / "out"
    before = contents(import_data(source, out).path)
    (source / "walk-1.npz").touch()
    assert len(import_data(source, out)) == 3
    with pytest.raises(InputError, match=r"size was \[8, 8\] and is now \[4, 4\]"):
        import_data(source, out, size=4)
    shutil.copy(source / "walk-0.npz", source / "walk-1.npz")
    with pytest.raises(InputError, match=r"walk-1\.npz has changed"):
        import_data(source, out)
    (source / "walk-1.npz").rename(source / "walk-7.npz")
    with pytest.raises(InputError, match=r"walk-1\.npz is gone; .*walk-7\.npz is new"):
        import_data(source, out)
    assert contents(out) == before


def test_a_full_disk_keeps_what_was_imported(tmp_path, monkeypatch):
    source, out = save_walks(tmp_path / "walks", 5), tmp_path / "out"
    monkeypatch.setattr(writer, "SHARD_BYTES", 1)
    write = os.write

    def filling(file, data):
        if (out / "shard-00001.h5").exists():
            raise OSError(errno.ENOSPC, "")
        return write(file, data)

    monkeypatch.setattr(os, "write", filling)
    with pytest.raises(InputError, match="No space left"):
        import_data(source, out)
    monkeypatch.setattr(os, "write", write)
    assert len(list(out.glob("shard-*"))) == 2
    import_data(source, out)
    assert contents(out) == contents(import_data(source, tmp_path / "unbroken").path)


def test_a_second_writer_is_refused(stopped, tmp_path):
    folder, _ = stopped
    before = contents(folder)
    with exclusive(folder):
        with pytest.raises(InputError, match="another command"):
            record("maze3", folder, **SMALL)
        with pytest.raises(InputError, match="another command"):
            import_data(save_walks(tmp_path / "walks", 1), folder)
    assert contents(folder) == before


def test_parts_from_several_hosts_make_one_recording(tmp_path):
    whole, out = record("maze3", tmp_path / "whole", **SMALL), tmp_path / "out"
    assert len(record("maze3", out, part=2, parts=3, **SMALL)) == 2
    with pytest.raises(InputError, match="of 3 parts it lacks number 0, 1"):
        Recording(out)
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        record("maze3", out, part=0, parts=3, seed=1, **SMALL)
    with pytest.raises(InputError, match="parts was 3 and is now 1"):
        record("maze3", out, **SMALL)
    record("maze3", out, part=0, parts=3, **SMALL)

    def fetch(seed):
        part = record("maze3", tmp_path / f"host-{seed}", part=1, parts=3, seed=seed, **SMALL).path
        shutil.copytree(part, out / part.name, dirs_exist_ok=True)

    fetch(seed=1)
    with pytest.raises(InputError, match="does not belong with part-0-of-3: seed was 0"):
        Recording(out)
    fetch(seed=0)
    assert Recording(out).source == whole.source
    for joined in (Recording(out), import_data(out, tmp_path / "one")):
        for one, other in zip(joined, whole, strict=True):
            assert one.fingerprint() == other.fingerprint()
            assert np.array_equal(one.poses, other.poses)


ENDLESS = """
import os, time, worldclone
def policy(frame, rng):
    print(os.getpid(), flush=True)
    time.sleep(60)
worldclone.record("maze3", "data", episodes=1, size=8, policy=policy)
"""


@posix
def test_a_kill_leaves_no_worker_behind(tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", ENDLESS], cwd=tmp_path, **pipes) as command:
        assert int(command.stdout.readline()) != command.pid
        command.kill()
        command.communicate(timeout=30)  # until the last process that holds the pipe has ended
