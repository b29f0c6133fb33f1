"""A recording as training sees it."""

import zlib
from collections import Counter
from collections.abc import Iterator

import numpy as np

from worldclone.data.episode import Actions, Episode
from worldclone.data.errors import InputError
from worldclone.data.frames import Size, resize
from worldclone.data.gathering import folders
from worldclone.data.recording import Recording
from worldclone.models.actions import ActionSpace, ActionVectors
from worldclone.training.data.split import checked_pieces, held_out_cuts

MAX_ACTIONS = 256


class TrainingSet:
    """Episodes at the training size, with actions as indices from 0 or as the data's vectors.

    True poses are withheld unless asked for, so no method but the oracle can read them.
    """

    def __init__(
        self,
        recording: Recording,
        size: Size,
        with_poses: bool = False,
        holdout: float | None = None,
    ) -> None:
        self.path, self.size = recording.path, size
        self._recording, self.folders = recording, folders(recording)
        self.marks: dict[int, str] = {}
        """Each episode that was read → its fingerprint, then that of any poses that were read."""
        taken = np.concatenate(recording.actions)
        self.action_numbers: list[int] = np.unique(taken).tolist() if taken.ndim == 1 else []
        if not len(taken) or len(self.action_numbers) > MAX_ACTIONS:
            raise InputError(
                self.path,
                f"it has {len(self.action_numbers)} different actions",
                f"Give episodes of two or more frames, with at most {MAX_ACTIONS} kinds of action.",
            )
        self.has_poses = with_poses and recording.has_poses
        self.action_space: ActionSpace = len(self.action_numbers) or _vectors(taken)
        self._all_actions = [
            np.searchsorted(self.action_numbers, a) if a.ndim == 1 else a for a in recording.actions
        ]
        self._lengths = [len(actions) for actions in recording.actions]
        self._cuts = held_out_cuts(self._lengths, holdout)
        self._spans = [
            (index, self._cuts.get(index, length))
            for index, length in enumerate(self._lengths)
            if self._cuts.get(index) != 0
        ]
        self.actions: list[Actions] = [self._all_actions[i][:stop] for i, stop in self._spans]

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, index: int) -> Episode:
        episode, stop = self._spans[index]
        return self._read(episode, 0, stop)

    def number(self, index: int) -> int:
        """An episode's number in the recording."""
        return self._spans[index][0]

    def held_out(self) -> list[Episode]:
        """Walks that indexing never gives, on which a clone is checked."""
        walks = []
        for index, pieces in checked_pieces(self._cuts, self._lengths).items():
            whole = self._read(index, pieces[0][0], pieces[-1][1])
            for first, last in np.subtract(pieces, pieces[0][0]).tolist():
                frames, poses = whole.frames[first : last + 1].copy(), whole.poses
                poses = None if poses is None else poses[first : last + 1]
                walks.append(Episode(frames, whole.actions[first:last], poses))
        return walks

    def held_out_from(self) -> dict[str, int]:
        """Each held-out episode's fingerprint → the frame from which no method saw it."""
        self.marks |= {index: self.mark(index) for index in self._cuts if index not in self.marks}
        copies = Counter(mark.split()[0] for mark in self.marks.values())
        cuts = {self.marks[index].split()[0]: cut for index, cut in self._cuts.items()}
        return {mark: cut for mark, cut in sorted(cuts.items()) if copies[mark] == 1}

    def __iter__(self) -> Iterator[Episode]:
        return (self[index] for index in range(len(self)))

    def seen(self) -> list[str]:
        """The fingerprints of the episodes read so far."""
        return sorted({mark.split()[0] for mark in self.marks.values()})

    def origins(self) -> set[str]:
        """The fingerprints of what `import` made those episodes from."""
        return {origin for index in self.marks for origin in self._recording.origins(index)}

    def mark(self, index: int) -> str:
        """What `marks` holds for an episode of the recording, once it is read."""
        if self.has_poses:
            return self._mark(self._recording[index])
        return self._recording.fingerprint(index)

    def _mark(self, episode: Episode) -> str:
        if self.has_poses and episode.poses is not None:
            return f"{episode.fingerprint()} {zlib.crc32(episode.poses.tobytes()):08x}"
        return episode.fingerprint()

    def _read(self, index: int, first: int, last: int) -> Episode:
        episode, span = self._recording[index], slice(first, last + 1)
        if index not in self.marks:
            self.marks[index] = self._mark(episode)
        poses, rest = (
            each[span] if self.has_poses and each is not None else None
            for each in (episode.poses, episode.height_pitch)
        )
        frames = resize(episode.frames[span], self.size)
        return Episode(frames, self._all_actions[index][first:last], poses, height_pitch=rest)


def _vectors(taken: Actions) -> ActionVectors:
    spread = taken.std(0, np.float64)
    spread[spread < np.finfo(np.float32).tiny] = 1  # a part that never varies
    return ActionVectors(mean=taken.mean(0, np.float64).tolist(), spread=spread.tolist())
