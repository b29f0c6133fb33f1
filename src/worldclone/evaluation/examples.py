"""The rollouts that the report shows, chosen by rule, as film strips and animations."""

from dataclasses import dataclass
from io import BytesIO

import numpy as np
from einops import rearrange
from PIL import Image
from scipy.stats import rankdata

from worldclone.data.episode import Floats, Frames
from worldclone.data.frames import resize
from worldclone.evaluation.measure import Exam, Measured
from worldclone.scoring.rollouts import shown_steps

STRIP_COLUMNS = 8
FRAME_MS = 140


@dataclass(frozen=True)
class Example:
    """One window. Each picture is a WebP with the truth on top and a row for each clone."""

    title: str
    place: list[int]
    """Its episode and first frame."""
    errors: list[float]
    steps: list[int]
    columns: list[bytes]
    animation: bytes


def choose(names: list[str], errors: Floats) -> dict[int, list[str]]:
    """(clones, windows) → window → what it shows: the typical one, then each clone's worst."""
    order = np.argsort(rankdata(errors, axis=1).mean(0), kind="stable")
    chosen = {int(order[len(order) // 2]): ["typical"]}
    for name, row in zip(names, errors, strict=True):
        chosen.setdefault(int(row.argmax()), []).append(f"worst for {name}")
    return chosen


def examples(exam: Exam, measured: list[Measured]) -> list[Example]:
    errors = np.array([one.results["rollout_mse"]["per_window"] for one in measured])
    found = []
    for index, reasons in choose([one.name for one in measured], errors).items():
        window = exam.windows[index]
        steps = np.array(shown_steps(window.steps))
        true = exam.held.frames(window.episode, window.start + exam.context, window.steps)[steps]
        drawn = [one.clone.decode(one.rollouts[index].shown) for one in measured]
        rows = [true, *(resize(frames, exam.held.size) for frames in drawn)]
        stacked = rearrange(rows, "row step h w rgb -> step (row h) w rgb")
        columns = shown_steps(len(steps), STRIP_COLUMNS)
        found.append(
            Example(
                ", ".join(reasons),
                exam.place(window),
                errors[:, index].tolist(),
                (steps[columns] + 1).tolist(),
                [_webp(stacked[[column]]) for column in columns],
                _webp(stacked),
            )
        )
    return found


def _webp(frames: Frames) -> bytes:
    first, *rest = map(Image.fromarray, frames)
    file = BytesIO()
    first.save(file, "webp", lossless=True, save_all=True, append_images=rest, duration=FRAME_MS)
    return file.getvalue()
