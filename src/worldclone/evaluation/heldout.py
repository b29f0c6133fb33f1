"""Held-out episodes, checked against the clones and laid out for reading at random."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import NamedTuple

import numpy as np

from worldclone import progress
from worldclone.clone import Clone
from worldclone.data.episode import Actions, Floats, Frames, describe_actions
from worldclone.data.errors import InputError
from worldclone.data.files import unwritable
from worldclone.data.frames import Size, fit_size, resize
from worldclone.data.recording import Recording
from worldclone.evaluation.metrics import frame_errors


class Window(NamedTuple):
    """A rollout: its context begins at frame `start`, and `steps` predicted frames follow it."""

    episode: int
    start: int
    steps: int


class HeldOut:
    """The frames lie in a temporary file at each clone's size, so the data may exceed memory."""

    def __init__(self, recording: Recording, clones: Mapping[str, Clone]) -> None:
        for name, clone in clones.items():
            check_fit(recording, name, clone)
        self.recording, self.actions = recording, recording.actions
        self.lengths = np.array([len(actions) + 1 for actions in self.actions])
        """Frames in each episode."""
        self.size = min(clone.info.size for clone in clones.values())
        """Errors are measured at the smallest clone's size."""
        self.poses: list[Floats] = []
        """Empty unless every episode has poses."""
        self._firsts = np.cumsum(self.lengths) - self.lengths
        try:
            self._frames = self._spill(clones)
        except OSError as error:
            raise unwritable(Path(gettempdir()), error) from error
        every = self._frames[self.size]
        self.mean_frame: Floats = every.mean(0, dtype=np.float64).astype(np.float32)
        self.variance = float(frame_errors(self.mean_frame, every).mean())
        """The mean frame's error over all held-out frames."""

    def frames(self, episode: int, start: int, count: int, size: Size | None = None) -> Frames:
        """(count, H, W, 3), by default at the size at which errors are measured."""
        first = self._firsts[episode] + start
        return self._frames[size or self.size][first : first + count]

    def clips(self, windows: Sequence[Window], count: int, size: Size) -> tuple[Frames, Actions]:
        """The first frames of each window (B, count, H, W, 3), and the actions between them."""
        frames = [self.frames(w.episode, w.start, count, size) for w in windows]
        actions = [self.actions[w.episode][w.start : w.start + count - 1] for w in windows]
        return np.stack(frames), np.stack(actions)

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

    def _spill(self, clones: Mapping[str, Clone]) -> dict[Size, Frames]:
        trained = {mark: name for name, clone in clones.items() for mark in clone.info.episodes}
        sizes = sorted({clone.info.size for clone in clones.values()})
        total = int(self.lengths.sum())
        offsets = np.cumsum([0] + [total * height * width * 3 for height, width in sizes])
        with TemporaryFile() as file:
            for index, episode in enumerate(progress.track(self.recording, "reading episodes")):
                if name := trained.get(episode.fingerprint()):
                    raise InputError(
                        self.recording.path,
                        f"{name} was trained on episode {index} of it",
                        "Evaluate on other episodes: record the same map with another --seed.",
                    )
                if self.recording.has_poses and episode.poses is not None:
                    self.poses.append(episode.poses)
                for size, offset in zip(sizes, offsets, strict=False):
                    file.seek(offset + self._firsts[index] * size[0] * size[1] * 3)
                    file.write(np.ascontiguousarray(resize(episode.frames, size)).data)
            file.flush()
            # A mapping keeps the nameless file alive, and the system frees both together.
            return {
                size: np.asarray(np.memmap(file, np.uint8, "r", int(offset), (total, *size, 3)))
                for size, offset in zip(sizes, offsets, strict=False)
            }


def check_fit(recording: Recording, name: str, clone: Clone) -> None:
    """Refuse data whose frames or actions this clone cannot take."""
    size = clone.info.size
    if fit_size(recording.size, max(size)) != size or max(recording.size) < max(size):
        raise InputError(
            recording.path,
            "its frames are {}×{}, and those of {} are {}×{}".format(*recording.size, name, *size),
            "Give frames of the clone's size, or larger ones of the same aspect.",
        )
    if recording.action_shape != clone.info.action_shape:
        own, other = map(describe_actions, (recording.action_shape, clone.info.action_shape))
        raise InputError(
            recording.path,
            f"its actions are {own}, and those of {name} are {other}",
            "Give episodes of the world that the clone learned.",
        )
    names = clone.info.action_names
    for number, called in enumerate(recording.action_names):
        if called in names and names.index(called) != number:
            raise InputError(
                recording.path,
                f"its action {called!r} is number {number}, and {names.index(called)} for {name}",
                f"Import it with --names, or record it with --moves, as {','.join(names)!r}.",
            )
    unknown = np.setdiff1d(np.concatenate(recording.actions), clone.info.actions)
    if len(unknown) and not recording.action_shape:
        raise InputError(
            recording.path,
            f"it has action {unknown[0]}, and {name} knows only {clone.info.actions}",
            "Give episodes of the world that the clone learned, with the same action numbers.",
        )
