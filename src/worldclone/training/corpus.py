"""A recording as training sees it."""

from collections.abc import Iterator

import numpy as np

from worldclone.data.episode import Actions, Episode
from worldclone.data.errors import InputError
from worldclone.data.frames import Size, resize
from worldclone.data.recording import Recording

MAX_ACTIONS = 256


class Corpus:
    """Episodes at the training size, with actions as indices from 0.

    True poses are withheld unless asked for, so no method but the oracle can read them.
    """

    def __init__(self, recording: Recording, size: Size, with_poses: bool = False) -> None:
        self.path, self.size = recording.path, size
        self._recording, self._with_poses = recording, with_poses
        self._fingerprints: dict[int, str] = {}
        self.action_numbers: list[int] = np.unique(np.concatenate(recording.actions)).tolist()
        if not 0 < len(self.action_numbers) <= MAX_ACTIONS:
            raise InputError(
                self.path,
                f"it has {len(self.action_numbers)} different actions",
                f"Give episodes of two or more frames, with at most {MAX_ACTIONS} kinds of action.",
            )
        self.actions: list[Actions] = [
            np.searchsorted(self.action_numbers, actions) for actions in recording.actions
        ]

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, index: int) -> Episode:
        episode = self._recording[index]
        if index not in self._fingerprints:
            self._fingerprints[index] = episode.fingerprint()
        poses = episode.poses if self._with_poses else None
        return Episode(resize(episode.frames, self.size), self.actions[index], poses)

    def __iter__(self) -> Iterator[Episode]:
        return (self[index] for index in range(len(self)))

    def seen(self) -> list[str]:
        """The fingerprints of the episodes read so far."""
        return sorted(set(self._fingerprints.values()))
