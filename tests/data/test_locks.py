import subprocess
import sys

import pytest

from worldclone.data.errors import InputError
from worldclone.data.files import refuse_existing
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
