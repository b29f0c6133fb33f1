"""Our own recordings, imported again to shift or renumber their actions, or resize their frames."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from worldclone.data.importers.take import Options, Take, sliced
from worldclone.data.parts import part_folders
from worldclone.data.recording import Recording
from worldclone.data.shards import MANIFEST, UNFINISHED


def recognises(source: Path) -> bool:
    marked = any((source / name).is_file() for name in (MANIFEST, UNFINISHED))
    return marked or bool(part_folders(source))


def takes(source: Path, options: Options) -> Iterator[Take]:
    recording = Recording(source)
    names = np.array(recording.action_names)
    rate = recording.source.get("rate")
    for index, episode in enumerate(recording):
        name = f"{source}, episode {index}"
        actions = names[episode.actions] if len(names) else episode.actions
        origins = tuple(recording.lineage(index))
        yield Take(
            name,
            sliced(episode.frames),
            actions,
            poses=episode.poses,
            parts=recording.source.get("action_parts", ()),
            continuous=bool(recording.action_shape and recording.source),
            times=np.arange(len(episode.frames)) / rate if rate else None,
            timed=recording.source.get("timed", False),
            origins=origins,
            height_pitch=episode.height_pitch,
        )
