"""A clone's map as the picture and the YAML file that ROS's map server loads."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from worldclone import progress
from worldclone.clone import Clone, CloneState
from worldclone.simulation.ground import OCCUPIED

FREE_GREY, OCCUPIED_GREY, UNKNOWN_GREY = 254, 0, 205
YAML = """\
image: map.pgm
mode: trinary
resolution: {cell:.9f}
origin: [{x:.6f}, {y:.6f}, 0.0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
"""


def write_ros(clone: Clone, _: CloneState, folder: Path) -> dict[str, Any]:
    grid, unit = clone.map(), clone.info.axes.unit
    if unit == "step":
        progress.say("Warning: ROS will take each step for a metre. Give --step-length METRES.")
    kinds = [grid.free, grid.cells == OCCUPIED]
    greys = np.select(kinds, [FREE_GREY, OCCUPIED_GREY], UNKNOWN_GREY).astype(np.uint8)
    Image.fromarray(greys[::-1]).save(folder / "map.pgm")
    text = YAML.format(cell=grid.cell, x=grid.origin[0], y=grid.origin[1])
    (folder / "map.yaml").write_text(text, encoding="utf-8")
    return {"unit": unit, "cell": grid.cell, "origin": list(grid.origin)}
