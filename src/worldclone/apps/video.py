"""Frames side by side under their names, as a GIF, an MP4 or a PNG strip."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import av
from PIL import Image, ImageDraw, ImageFont

from worldclone.data.episode import Frames

Moments = Iterable[tuple[int, Frames]]
"""A step's number, and a frame for each name: (names, H, W, 3)."""

PANEL_PIXELS = 192
STRIP_PANEL_PIXELS = 128
GAP_PIXELS = 4
LINE_PIXELS = 26
FONT_PIXELS = 15
PAPER, INK, GREY = "#14181f", "#f2f4f7", "#98a2b3"
MP4_QUALITY = "18"
"""H.264's constant rate factor, at which losses cannot be seen."""


def write_gif(path: Path, names: Sequence[str], moments: Moments, fps: int) -> None:
    # Unlike the default, this palette keeps rare colours, so the labels do not flicker.
    pictures = (p.quantize(method=Image.Quantize.MAXCOVERAGE) for p in _film(names, moments))
    next(pictures).save(path, save_all=True, append_images=pictures, duration=1000 / fps, loop=0)


def write_mp4(path: Path, names: Sequence[str], moments: Moments, fps: int) -> None:
    pictures = _film(names, moments)
    first = next(pictures)
    with av.open(path.absolute(), "w", format="mp4") as container:
        stream = container.add_stream("h264", fps, options={"crf": MP4_QUALITY})
        stream.codec_context.width, stream.codec_context.height = first.size
        stream.codec_context.pix_fmt = "yuv420p"  # what browsers play
        for picture in chain([first], pictures):
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())


def write_strip(path: Path, names: Sequence[str], moments: Moments) -> None:
    """A row for each name and a column for each moment."""
    font = ImageFont.load_default(FONT_PIXELS)
    columns = [(step, _panels(frames, STRIP_PANEL_PIXELS)) for step, frames in moments]
    width, height = (side + GAP_PIXELS for side in columns[0][1][0].size)
    left = round(max(map(font.getlength, names))) + LINE_PIXELS
    size = left + len(columns) * width, LINE_PIXELS + len(names) * height
    picture = Image.new("RGB", size, PAPER)
    draw = ImageDraw.Draw(picture)
    for row, name in enumerate(names):
        draw.text((left / 2, LINE_PIXELS + (row + 0.5) * height), name, INK, font, "mm")
    for column, (step, panels) in enumerate(columns):
        draw.text(
            (left + (column + 0.5) * width, LINE_PIXELS / 2), f"step {step}", GREY, font, "mm"
        )
        for row, panel in enumerate(panels):
            picture.paste(panel, (left + column * width, LINE_PIXELS + row * height))
    picture.save(path, optimize=True)


def _film(names: Sequence[str], moments: Moments) -> Iterator[Image.Image]:
    font = ImageFont.load_default(FONT_PIXELS)
    for step, frames in moments:
        panels = _panels(frames, PANEL_PIXELS)
        # H.264 needs even sides.
        width, height = (side + side % 2 for side in panels[0].size)
        size = len(names) * (width + GAP_PIXELS) + GAP_PIXELS, height + 2 * LINE_PIXELS
        picture = Image.new("RGB", size, PAPER)
        draw = ImageDraw.Draw(picture)
        for column, (name, panel) in enumerate(zip(names, panels, strict=True)):
            left = GAP_PIXELS + column * (width + GAP_PIXELS)
            picture.paste(panel, (left, LINE_PIXELS))
            draw.text((left + width / 2, LINE_PIXELS / 2), name, INK, font, "mm")
        draw.text((size[0] / 2, size[1] - LINE_PIXELS / 2), f"step {step}", GREY, font, "mm")
        yield picture


def _panels(frames: Frames, pixels: int) -> list[Image.Image]:
    """Enlarged by a whole factor, so that every pixel stays as the clone drew it."""
    zoom = max(1, round(pixels / max(frames.shape[1:3])))
    return list(map(Image.fromarray, frames.repeat(zoom, 1).repeat(zoom, 2)))
