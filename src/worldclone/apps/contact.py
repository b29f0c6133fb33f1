"""A contact sheet: a row for each of a few episodes, and in it frames from its first steps."""

from math import prod
from pathlib import Path

import numpy as np
from PIL import Image

from worldclone.data.episode import Frames
from worldclone.data.files import atomic
from worldclone.data.frames import fit_size, resize
from worldclone.data.recording import Recording

ROWS, COLUMNS, PANEL_PIXELS = 6, 10, 128
MAX_ROW_FRAMES, MAX_ROW_BYTES = 250, 64 << 20


def contact_sheet(recording: Recording, rows: int, columns: int, side: int) -> Frames:
    """One picture (H, W, 3) whose panels have `side` pixels on their longer side."""
    height, width = fit_size(recording.size, side)
    gap = max(1, side // 32)
    episodes = _spread(len(recording), rows)
    sheet = np.zeros((len(episodes), height + gap, columns, width + gap, 3), np.uint8)
    count = min(MAX_ROW_FRAMES, max(1, MAX_ROW_BYTES // (3 * prod(recording.size))))
    for row, index in enumerate(episodes):
        frames = recording.first_frames(index, count)
        panels = resize(frames[_spread(len(frames), columns)], (height, width))
        sheet[row, :height, : len(panels), :width] = panels.swapaxes(0, 1)
    return sheet.reshape(-1, columns * (width + gap), 3)[:-gap, :-gap]


def write_sheet(path: Path, recording: Recording) -> None:
    picture = Image.fromarray(contact_sheet(recording, ROWS, COLUMNS, PANEL_PIXELS))
    with atomic(path) as scratch:
        picture.save(scratch, "PNG")


def _spread(available: int, wanted: int) -> list[int]:
    return np.linspace(0, available - 1, min(available, wanted)).round().astype(int).tolist()
