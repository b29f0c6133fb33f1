"""Held-out episodes, laid out for reading at random."""

import os
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import NamedTuple

import numpy as np

from worldclone import progress
from worldclone.data.episode import Actions, Floats, Frames
from worldclone.data.files import unwritable
from worldclone.data.frames import Size, resize
from worldclone.data.protocol import FAITHFUL_SHARE, HALF_RANGE
from worldclone.data.recording import Recording

OVERVIEW_FRAMES = 100_000


class Window(NamedTuple):
    """A rollout: its context begins at frame `start`, and `steps` predicted frames follow it."""

    episode: int
    start: int
    steps: int


class HeldOut:
    """An episode is read when it is first needed, so the data may be of any size.

    Its frames then wait in a temporary file, at each of the clones' `sizes`.
    """

    def __init__(self, recording: Recording, sizes: Iterable[Size]) -> None:
        self.recording, self.actions = recording, recording.actions
        self.lengths = np.array([len(actions) + 1 for actions in self.actions])
        """Frames in each episode."""
        self._sizes = set(sizes)
        self.size = min(self._sizes)
        """Errors are measured at the smallest clone's size."""
        self._offsets: dict[tuple[int, Size], int] = {}
        self._poses: dict[int, Floats | None] = {}
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        order = np.random.default_rng(0).permutation(len(recording))
        count = np.searchsorted(np.cumsum(self.lengths[order]), OVERVIEW_FRAMES) + 1
        self.overview: list[int] = sorted(order[:count].tolist())
        """The episodes that stand for the whole: all, or a sample of a large recording."""
        self.mean_frame, self.variance = self._mean_frame()
        self.threshold = FAITHFUL_SHARE * self.variance
        """The running error above which a rollout is no longer faithful."""

    def frames(self, episode: int, start: int, count: int, size: Size | None = None) -> Frames:
        """(count, H, W, 3), by default at the size at which errors are measured."""
        self._read(episode)
        size = size or self.size
        frame_bytes = size[0] * size[1] * 3
        self._file.seek(self._offsets[episode, size] + start * frame_bytes)
        return np.frombuffer(self._file.read(count * frame_bytes), np.uint8).reshape(-1, *size, 3)

    def poses(self, episode: int) -> Floats:
        """(T+1, 3), where the recording `has_poses`."""
        self._read(episode)
        poses = self._poses[episode]
        assert poses is not None
        return poses

    def clips(self, windows: Sequence[Window], count: int, size: Size) -> tuple[Frames, Actions]:
        """The first frames of each window (B, count, H, W, 3), and the actions between them."""
        frames = [self.frames(w.episode, w.start, count, size) for w in windows]
        actions = [self.actions[w.episode][w.start : w.start + count - 1] for w in windows]
        return np.stack(frames), np.stack(actions)

    def future_actions(self, window: Window, context: int) -> Actions:
        """Those that lead into the window's predicted frames."""
        return self.actions[window.episode][window.start + context - 1 :][: window.steps]

    def windows(self, count: int, context: int, horizon: int, seed: int) -> list[Window]:
        """One at random from each of `count` equal shares of all windows, or all if fewer."""
        starts = (self.lengths - context - horizon + 1).clip(min=0)
        ends = np.cumsum(starts)
        edges = np.linspace(0, ends[-1], min(count, ends[-1]) + 1).round().astype(int)
        picks = np.random.default_rng(seed).integers(edges[:-1], edges[1:])
        episodes = np.searchsorted(ends, picks, side="right")
        offsets = picks - (ends - starts)[episodes]
        return [Window(int(e), int(s), horizon) for e, s in zip(episodes, offsets, strict=True)]

    def longest(self, count: int, context: int) -> list[Window]:
        """The `count` longest episodes, each from its beginning to its end."""
        order = np.argsort(-self.lengths, kind="stable")[:count]
        whole = [Window(int(e), 0, int(self.lengths[e]) - context) for e in order]
        return [window for window in whole if window.steps > 0]

    def _mean_frame(self) -> tuple[Floats, float]:
        """The mean of the overview's frames, and its error on them."""
        total, squares = np.zeros((*self.size, 3)), 0
        for episode in progress.track(self.overview, "reading episodes"):
            frames = self.frames(episode, 0, self.lengths[episode])
            total += frames.sum(0, np.uint32)  # exact up to 16 million frames
            squares += int(np.einsum("thwc,thwc->", frames, frames, dtype=np.int64))
        count = self.lengths[self.overview].sum()
        mean = total / count
        variance = max(0.0, squares / (count * mean.size) - np.square(mean).mean())
        return mean.astype(np.float32), float(variance / HALF_RANGE**2)

    def _read(self, index: int) -> None:
        if index in self._poses:
            return
        episode = self.recording[index]
        try:
            for size in self._sizes:
                self._offsets[index, size] = self._file.seek(0, os.SEEK_END)
                self._file.write(np.ascontiguousarray(resize(episode.frames, size)).data)
            self._file.flush()
        except OSError as error:
            raise unwritable(Path(gettempdir()), error) from error
        self._poses[index] = episode.poses
