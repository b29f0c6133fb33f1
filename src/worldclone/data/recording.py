"""Episodes on disk, read one at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, overload

from worldclone.data.episode import Actions, Episode
from worldclone.data.errors import InputError
from worldclone.data.files import PathLike
from worldclone.data.frames import Size
from worldclone.data.plain import PlainFile, list_plain
from worldclone.data.shards import MANIFEST, ShardEntry, list_shards, shard_path


class Recording(Sequence[Episode]):
    """A folder that `record` wrote, or a folder of plain episodes.

    Opening checks every file's layout and reads the actions; frames are read on demand.
    """

    source: dict[str, Any]
    """How `record` made it; empty for plain episodes."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self._entries, self.source = _list(self.path)
        if not self._entries:
            raise InputError(
                self.path,
                "it holds no episodes",
                "Give a folder made by `worldclone record`, or one with an .npz file per episode.",
            )
        self.size: Size = self._entries[0].size
        for entry in self._entries:
            if entry.size != self.size:
                raise InputError(
                    entry.path,
                    "its frames are {}×{}, and earlier ones {}×{}".format(*entry.size, *self.size),
                    "Resize all episodes to one size.",
                )
        self.actions: list[Actions] = [entry.actions for entry in self._entries]
        self.has_poses = all(entry.has_poses for entry in self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> list[Episode]: ...
    def __getitem__(self, index: int | slice) -> Episode | list[Episode]:
        if isinstance(index, slice):
            return [entry.read() for entry in self._entries[index]]
        return self._entries[index].read()

    def __iter__(self) -> Iterator[Episode]:
        return (entry.read() for entry in self._entries)

    def __repr__(self) -> str:
        return f"Recording({str(self.path)!r}, {len(self)} episodes)"


def as_recording(data: Recording | PathLike) -> Recording:
    return data if isinstance(data, Recording) else Recording(data)


def _list(folder: Path) -> tuple[Sequence[PlainFile | ShardEntry], dict[str, Any]]:
    if not folder.is_dir():
        cause = "it is a file" if folder.exists() else "there is no such folder"
        raise InputError(folder, cause, "Give the folder that holds the episodes.")
    if (folder / MANIFEST).exists():
        return list_shards(folder)
    if shard_path(folder, 0).exists():
        raise InputError(
            folder,
            f"it has no {MANIFEST}, so it was never finished",
            "Remove it, and record it again.",
        )
    return list_plain(folder), {}
