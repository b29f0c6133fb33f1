import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest

from worldclone.data.errors import InputError
from worldclone.data.files import LOCK_NAME, refuse_existing
from worldclone.data.locks import exclusive

HOLD = """
import pathlib, sys
from worldclone.data.locks import exclusive
with exclusive(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


def test_a_folder_is_held_until_its_writer_is_killed(tmp_path):
    folder, pipe = tmp_path / "out", subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", HOLD, folder], stdin=pipe, stdout=pipe) as writer:
        writer.stdout.readline()
        with pytest.raises(InputError, match="another command is writing it"), exclusive(folder):
            pass
        writer.kill()
    with exclusive(folder):
        refuse_existing(folder)  # the lock's file does not count as content


def test_a_lock_on_a_file_that_its_last_holder_removed_does_not_count(tmp_path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    flock, holders = fcntl.flock, 0

    def after_the_holder_left(file, operation):
        monkeypatch.undo()
        (tmp_path / LOCK_NAME).unlink()
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", after_the_holder_left)
    with ExitStack() as held:
        for _ in range(2):
            with suppress(InputError):
                held.enter_context(exclusive(tmp_path))
                holders += 1
    assert holders == 1
