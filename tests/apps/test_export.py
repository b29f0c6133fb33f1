import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnxruntime import InferenceSession

import worldclone
from worldclone import InputError

WITHOUT_TORCH = "import sys, runpy; sys.modules['torch'] = None; runpy.run_path('example.py')"


@pytest.mark.parametrize("clone", ["survey", "diffusion"])
def test_the_graphs_draw_our_frames_without_pytorch(clone, request, tmp_path):
    clone = request.getfixturevalue(clone)
    assert worldclone.export(clone, tmp_path, starts=20, seed=5)["max_difference_grey_levels"] <= 1
    step, decode = (InferenceSession(tmp_path / f"{name}.onnx") for name in ("step", "decode"))
    state = dict(np.load(tmp_path / "starts.npz"))
    actions = np.random.default_rng(0).integers(3, size=(20, 12))
    expected = clone.decode(clone.run(clone.spawn(20, 5), actions)[0])
    for action, frames in zip(actions.T, expected.swapaxes(0, 1), strict=True):
        state = dict(zip(state, step.run(None, state | {"action": action}), strict=True))
        [drawn] = decode.run(None, {"latent": state["state_latent"]})
        assert np.abs(drawn.astype(int) - frames).max() <= 1

    command = [sys.executable, "-c", WITHOUT_TORCH]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    last = clone.decode(clone.run(clone.spawn(20, 5)[0], [[0] * 10])[1])
    assert float(done.stdout.split()[-1]) == pytest.approx(last.mean(), abs=0.1)
    home = str(Path(worldclone.__file__).parent).encode()
    assert not any(home in file.read_bytes() for file in tmp_path.iterdir())
    with pytest.raises(InputError, match="already exists"):
        worldclone.export(clone, tmp_path)


def test_the_manual_shows_the_example_that_is_written():
    example = (Path(worldclone.__file__).parent / "apps/export_example.py").read_text()
    manual = (Path(__file__).parents[2] / "docs/export.md").read_text(encoding="utf-8")
    assert example.partition("\n\n")[2] in manual
