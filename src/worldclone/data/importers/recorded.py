"""Our own recordings, imported again to shift their actions or shrink their frames."""

from collections.abc import Iterator
from pathlib import Path

from worldclone.data.importers.take import Take, sliced
from worldclone.data.recording import Recording
from worldclone.data.shards import MANIFEST


def recognises(source: Path) -> bool:
    return (source / MANIFEST).is_file()


def takes(source: Path, camera: str | None) -> Iterator[Take]:
    recording = Recording(source)
    for index, episode in enumerate(recording):
        name = f"{source}, episode {index}"
        yield Take(name, sliced(episode.frames), episode.actions, poses=episode.poses)
