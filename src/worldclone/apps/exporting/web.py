"""The player as one HTML file, in which ONNX Runtime Web runs the exported graphs."""

import gzip
import json
import shutil
import subprocess
import tarfile
from base64 import b64encode
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from worldclone.apps.exporting.graphs import DECODE, STEP, as_inputs, write_onnx
from worldclone.apps.play.game import Game
from worldclone.clone import Clone, CloneState
from worldclone.data.errors import InputError

RUNTIME = "onnxruntime-web@1.31.1"
RUNTIME_SCRIPT, RUNTIME_BINARY = "ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"
STYLE_TAG = '<link rel="stylesheet" href="player.css">'
SCRIPT_TAG = '<script type="module" src="player.js"></script>'


def write_web(clone: Clone, starts: CloneState, folder: Path) -> dict[str, Any]:
    with TemporaryDirectory() as name:
        script, binary = _runtime(scratch := Path(name))
        facts = write_onnx(clone, starts, scratch)
        graphs = {file: _packed((scratch / file).read_bytes()) for file in (STEP, DECODE)}
    game = Game({clone.info.method: clone})
    described = {key: x for key, x in game.describe().items() if key not in ("id", "walk")}
    actions = [binding.action for binding in game.bindings]
    contents = {
        "game": described | {"served": False, "world": _without_path(described["world"])},
        "actions": actions if clone.info.action_shape else list(range(len(actions))),
        "runtime": _packed(binary),
        "graphs": graphs,
        "starts": {
            key: {"type": x.dtype.name, "dims": x.shape, "data": _packed(x.tobytes())}
            for key, x in as_inputs(starts).items()
        },
    }
    player = files("worldclone.apps.play")
    page, style, code = (
        player.joinpath(file).read_text("utf-8")
        for file in ("index.html", "player.css", "player.js")
    )
    modules = {
        "onnxruntime-web": _module(script),
        "./connection.js": _module(files(__package__).joinpath("offline.js").read_bytes()),
    }
    data = json.dumps(contents).replace("<", "\\u003c")
    page = page.replace(STYLE_TAG, f"<style>{style}</style>").replace(
        SCRIPT_TAG,
        f'<script type="importmap">{json.dumps({"imports": modules})}</script>\n'
        f'<script type="application/json" id="contents">{data}</script>\n'
        f'<script type="module">{code}</script>',
    )
    (folder / "index.html").write_text(page, encoding="utf-8")
    return facts


def _runtime(scratch: Path) -> tuple[bytes, bytes]:
    """Its script and its WebAssembly. npm downloads it once, and then has it in its cache."""
    if (npm := shutil.which("npm")) is None:
        raise InputError(
            "export --format web", f"it needs npm, to get {RUNTIME}", "Install Node.js."
        )
    command = [npm, "pack", RUNTIME, "--prefer-offline", "--loglevel=error"]
    done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = f"npm could not get it ({done.stderr.strip().partition(chr(10))[0]})"
        raise InputError(RUNTIME, cause, "Try again with a network.")
    with tarfile.open(next(scratch.glob("*.tgz"))) as package:
        script, binary = (
            package.extractfile(f"package/dist/{name}") for name in (RUNTIME_SCRIPT, RUNTIME_BINARY)
        )
        assert script is not None
        assert binary is not None
        return script.read(), binary.read()


def _packed(content: bytes) -> str:
    return b64encode(gzip.compress(content, 5, mtime=0)).decode()


def _module(code: bytes) -> str:
    return f"data:text/javascript;base64,{b64encode(code).decode()}"


def _without_path(world: str) -> str:
    """The page is for others, who need not learn this machine's folders."""
    return world.replace("\\", "/").rpartition("/")[2]
