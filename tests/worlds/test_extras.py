import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from worldclone.data.errors import InputError
from worldclone.worlds import make_world


@pytest.mark.parametrize(
    ("world", "package", "install"),
    [
        ("memory-maze-9", "mujoco", '"gym>=0.26" "memory-maze>=1.0.3"'),
        ("miniworld-maze-s3", "pyglet", '"miniworld>=2.1"'),
        ("doom-my-way-home", "vizdoom", '"vizdoom>=1.3"'),
    ],
)
def test_a_missing_package_names_the_install_command(monkeypatch, world, package, install):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=f"pip install {install}$"):
        make_world(world)


@pytest.mark.skipif(sys.platform != "linux", reason="hides Linux's EGL drivers")
@pytest.mark.skipif(not find_spec("memory_maze"), reason="needs memory-maze")
def test_missing_opengl_names_the_install_command(tmp_path):
    code = (
        "import worldclone\ntry: worldclone.record('memory-maze-3', 'data', episodes=1)\n"
        "except worldclone.InputError as error: print(error)"
    )
    no_drivers = os.environ | {"MUJOCO_GL": "egl", "__EGL_VENDOR_LIBRARY_DIRS": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=no_drivers, capture_output=True, text=True
    )
    assert "apt-get install libegl1" in done.stdout
    assert "Traceback" not in done.stderr
