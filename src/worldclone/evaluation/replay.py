"""The replay predictor: show what followed the training clip that is nearest to a window."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from worldclone import progress
from worldclone.clone import Clone
from worldclone.data.episode import Actions, Floats, Frames
from worldclone.data.errors import InputError
from worldclone.data.files import TRAINING_RECIPE, reading
from worldclone.data.frames import fit_size, resize
from worldclone.data.gathering import excerpts, gather
from worldclone.data.protocol import HALF_RANGE, HORIZON
from worldclone.data.recording import Recording
from worldclone.scoring.heldout import HeldOut, Window

THUMBNAIL_PIXELS = 8
FRAME_DECAY, ACTION_DECAY = 0.5, 0.9
"""For each step away from the last true frame, a difference counts this much less."""
ACTION_WEIGHT = 0.5
"""Unrelated actions cost this many times as much as unrelated frames."""


def training_part(clones: Iterable[Clone], recordings: Iterable[Recording]) -> Recording | None:
    """All that the clones trained on, in the first of `recordings` that has any of it."""
    stops: dict[str, int | None] = {}
    for info in (clone.info for clone in clones):
        stops |= {mark: info.held_out.get(mark) for mark in info.episodes}
    for recording in recordings:
        marks = [(index, recording.fingerprint(index)) for index in range(len(recording))]
        spans = [
            (index, 0, stops[mark] or len(recording.actions[index]))
            for index, mark in marks
            if stops.get(mark, 0) != 0
        ]
        if spans:
            return excerpts(recording, spans)
    return None


def noted_recordings(clones: Iterable[Clone]) -> Iterator[Recording]:
    """The data that `train` noted in each clone's folder, where it is still there."""
    for clone in clones:
        if clone.file is not None:
            note = clone.file.with_name(TRAINING_RECIPE)
            with suppress(InputError):
                with reading(note, "record of a training run"):
                    folders = json.loads(note.read_bytes()).get("folders", [])
                yield gather(folders)


def replays(
    held: HeldOut, windows: list[Window], context: int, training: Recording, most_frames: int
) -> Iterator[tuple[int, Frames]]:
    """Each window's number and its predicted frames. Nothing if no episode is long enough."""
    steps = windows[0].steps
    lengths = np.array([len(actions) + 1 for actions in training.actions])
    order = np.random.default_rng(0).permutation(np.flatnonzero(lengths >= context + steps))
    if not len(order):
        return
    searched = order[: np.searchsorted(np.cumsum(lengths[order]), most_frames) + 1].tolist()
    nearness = _Nearness(held, windows, context)
    best, places = np.full(len(windows), np.inf), np.zeros((len(windows), 2), int)
    for index in progress.track(searched, "searching the training data"):
        episode = training[index]
        costs = nearness.costs(
            episode.frames, episode.actions, lengths[index] - context - steps + 1
        )
        better = costs.min(1) < best
        best[better], places[better, 0] = costs.min(1)[better], index
        places[better, 1] = costs.argmin(1)[better] + context
    for index in np.unique(places[:, 0]).tolist():
        frames = training[index].frames
        for row in np.flatnonzero(places[:, 0] == index).tolist():
            yield row, resize(frames[places[row, 1] :][:steps], held.size)


class _Nearness:
    """A weighted squared distance, over the context's thumbnails and the actions that follow."""

    def __init__(self, held: HeldOut, windows: list[Window], context: int) -> None:
        self._size, self._context = fit_size(held.size, THUMBNAIL_PIXELS), context
        every = np.concatenate(held.actions)
        self._kinds = np.unique(every) if every.ndim == 1 else None
        self._spread = every.std(0) + 1e-9
        clips = [held.frames(window.episode, window.start, context) for window in windows]
        plans = [held.future_actions(window, context)[:HORIZON] for window in windows]
        self._views = np.stack([self._thumbnails(clip) for clip in clips], 1)
        self._plans = np.stack([self._codes(plan) for plan in plans], 1)
        self._view_weights = _weights(self._views, FRAME_DECAY)[::-1]
        self._plan_weights = ACTION_WEIGHT * _weights(self._plans, ACTION_DECAY)

    def costs(self, frames: Frames, actions: Actions, count: int) -> Floats:
        """(windows, count): to the clips that begin at an episode's first `count` frames."""
        views, plans = self._thumbnails(frames), self._codes(actions[self._context - 1 :])
        seen = _sliding_distances(self._views, self._view_weights, views, count)
        return seen + _sliding_distances(self._plans, self._plan_weights, plans, count)

    def _thumbnails(self, frames: Frames) -> Floats:
        small = resize(frames, self._size).reshape(len(frames), -1)
        return small.astype(np.float32) / HALF_RANGE - 1

    def _codes(self, actions: Actions) -> Floats:
        codes = actions / self._spread if self._kinds is None else actions[:, None] == self._kinds
        return codes.astype(np.float32)


def _weights(queries: Floats, decay: float) -> Floats:
    """(L, windows, D) → (L,), by which unrelated clips lie about 2 apart."""
    weights = decay ** np.arange(len(queries), dtype=np.float32)
    return weights / weights.sum() / (queries.var((0, 1)).sum() + 1e-9)


def _sliding_distances(queries: Floats, weights: Floats, values: Floats, count: int) -> Floats:
    """(L, windows, D), (L,), (T, D) → (windows, count), less a constant for each window."""
    costs, squares = np.zeros((queries.shape[1], count), np.float32), np.square(values).sum(1)
    for offset, (query, weight) in enumerate(zip(queries, weights, strict=True)):
        span = slice(offset, offset + count)
        costs += weight * (squares[span] - 2 * query @ values[span].T)
    return costs
