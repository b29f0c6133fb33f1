"""Our own recordings, imported again to shift or renumber their actions, or resize their frames."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from worldclone.data.importers.take import Take, sliced
from worldclone.data.recording import Recording
from worldclone.data.shards import MANIFEST


def recognises(source: Path) -> bool:
    return (source / MANIFEST).is_file()


def takes(source: Path, camera: str | None) -> Iterator[Take]:
    recording = Recording(source)
    names = np.array(recording.action_names)
    for index, episode in enumerate(recording):
        name = f"{source}, episode {index}"
        actions = names[episode.actions] if len(names) else episode.actions
        yield Take(name, sliced(episode.frames), actions, poses=episode.poses)
