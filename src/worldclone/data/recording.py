"""Episodes on disk, read one at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, overload

from worldclone.data.episode import Actions, Episode, Frames, describe_actions
from worldclone.data.errors import InputError
from worldclone.data.files import PathLike, user_path
from worldclone.data.frames import Size
from worldclone.data.parts import finished_parts
from worldclone.data.plain import list_plain
from worldclone.data.shards import (
    MANIFEST,
    UNFINISHED,
    list_shard,
    read_manifest,
    shard_path,
)


class Entry(Protocol):
    """An episode of which all but the frames and poses is at hand."""

    @property
    def path(self) -> Path: ...
    @property
    def size(self) -> Size: ...
    @property
    def actions(self) -> Actions: ...
    @property
    def has_poses(self) -> bool: ...
    @property
    def origins(self) -> tuple[str, ...]: ...
    def read(self) -> Episode: ...
    def fingerprint(self) -> str: ...
    def first_frames(self, count: int) -> Frames: ...


class Recording(Sequence[Episode]):
    """A folder that `record` or `import` wrote, or a folder of plain episodes.

    Opening checks every file's layout and reads the actions; frames are read on demand.
    """

    source: dict[str, Any]
    """How `record` or `import` made it; empty for plain episodes."""

    def __init__(self, path: PathLike) -> None:
        self._hold(user_path(path), *_list(user_path(path)))

    def _hold(self, path: Path, entries: Sequence[Entry], source: dict[str, Any]) -> None:
        self.path, self.entries, self.source = path, entries, source
        if not self.entries:
            raise InputError(
                self.path,
                "it holds no episodes",
                "Give a folder made by `worldclone record`, or one with an .npz file per episode.",
            )
        self.size: Size = self.entries[0].size
        self.action_shape: tuple[int, ...] = self.entries[0].actions.shape[1:]
        """() for action numbers, and (K,) for continuous action vectors."""
        for entry in self.entries:
            if entry.size != self.size:
                raise InputError(
                    entry.path,
                    "its frames are {}×{}, and earlier ones {}×{}".format(*entry.size, *self.size),
                    "Resize all episodes to one size.",
                )
            if entry.actions.shape[1:] != self.action_shape:
                kinds = map(describe_actions, (entry.actions.shape[1:], self.action_shape))
                raise InputError(
                    entry.path,
                    "its actions are {}, and earlier ones {}".format(*kinds),
                    "Save one kind of action in all episodes.",
                )
        self.actions: list[Actions] = [entry.actions for entry in self.entries]
        self.has_poses = all(entry.has_poses for entry in self.entries)

    @property
    def action_names(self) -> list[str]:
        """The names of actions 0, 1, …, where the source gave any."""
        return list(self.source.get("action_names") or self.source.get("moves") or ())

    def first_frames(self, index: int, count: int) -> Frames:
        """At most `count` frames of an episode. The rest is not read, so no checksum is tested."""
        return self.entries[index].first_frames(count)

    def fingerprint(self, index: int) -> str:
        """An episode's fingerprint. Only a plain episode has to be read for it."""
        return self.entries[index].fingerprint()

    def origins(self, index: int) -> tuple[str, ...]:
        """The fingerprints of what `import` made an episode from."""
        return self.entries[index].origins

    def lineage(self, index: int) -> set[str]:
        """An episode's fingerprint and origins. Episodes that share one show the same walk."""
        return {self.fingerprint(index), *self.origins(index)}

    def __len__(self) -> int:
        return len(self.entries)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> list[Episode]: ...
    def __getitem__(self, index: int | slice) -> Episode | list[Episode]:
        if isinstance(index, slice):
            return [entry.read() for entry in self.entries[index]]
        return self.entries[index].read()

    def __iter__(self) -> Iterator[Episode]:
        return (entry.read() for entry in self.entries)

    def __repr__(self) -> str:
        return f"Recording({str(self.path)!r}, {len(self)} episodes)"


def _list(folder: Path) -> tuple[Sequence[Entry], dict[str, Any]]:
    if not folder.is_dir():
        cause = "it is a file" if folder.exists() else "there is no such folder"
        raise InputError(folder, cause, "Give the folder that holds the episodes.")
    if (folder / UNFINISHED).exists():
        raise InputError(folder, "it is unfinished", "Run the command that began it again.")
    parts = [folder] if (folder / MANIFEST).exists() else finished_parts(folder)
    if not parts and shard_path(folder, 0).exists():
        raise InputError(
            folder,
            f"it has no {MANIFEST}, so it was never finished",
            "Remove it, and record it again.",
        )
    if not parts:
        return list_plain(folder), {}
    manifests = {part: read_manifest(part / MANIFEST) for part in parts}
    first = manifests[parts[0]]
    for part, manifest in manifests.items():
        if changes := manifest.changes_from(first):
            raise InputError(
                part, f"it does not belong with {parts[0].name}: {changes}", "Record it again."
            )
    return [
        entry
        for part, manifest in manifests.items()
        for index, count in enumerate(manifest.shards)
        for entry in list_shard(shard_path(part, index), count)
    ], first.source
