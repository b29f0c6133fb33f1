"""The stored form of a Recording: a JSON manifest and HDF5 shards (docs/formats.md)."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from worldclone.data.episode import (
    Actions,
    Episode,
    Fingerprint,
    Floats,
    Frames,
    as_stored,
    check_frames,
)
from worldclone.data.errors import InputError, describe_changes
from worldclone.data.files import atomic
from worldclone.data.frames import Size

MANIFEST = "recording.json"
UNFINISHED = "recording.unfinished.json"
"""The manifest's name until the last shard is written."""
FORMAT = "worldclone-recording"
VERSION = 1
HDF5_VERSION = "v110"
"""From this layout on HDF5 checksums its own tables. Damage to older ones can hang a reader."""


class Manifest(NamedTuple):
    shards: list[int]
    """The number of episodes in each."""
    source: dict[str, Any]
    settings: dict[str, Any]
    """What else decided the episodes. Without any, no command can continue or recognise them."""

    def changes_from(self, earlier: "Manifest") -> str:
        """In words. Empty if both describe one recording."""
        then, now = ({**one.source, **one.settings} for one in (earlier, self))
        return describe_changes(then, now)


@dataclass(frozen=True, eq=False)
class ShardEntry:
    """An episode in a shard, of which the actions have been read."""

    path: Path
    group: str
    size: Size
    actions: Actions
    has_poses: bool
    mark: str
    """Its fingerprint, as it was written."""
    origins: tuple[str, ...]

    def read(self) -> Episode:
        with _open(self.path) as shard:
            group = shard[self.group]
            poses = group["poses"][()] if self.has_poses else None
            rest = group["height_pitch"][()] if "height_pitch" in group else None
            episode = Episode(group["frames"][()], self.actions.copy(), poses, self.origins, rest)
            if episode.fingerprint() != self.mark:
                raise ValueError(f"episode {self.group} fails its checksum")
        episode.check(self.path)
        return episode

    def fingerprint(self) -> str:
        return self.mark

    def first_frames(self, count: int) -> Frames:
        with _open(self.path) as shard:
            return shard[self.group]["frames"][:count]


class Stream(NamedTuple):
    """An episode whose frames come a few at a time, and only once."""

    shape: tuple[int, ...]
    pieces: Iterable[Frames]
    actions: Actions
    poses: Floats | None
    origins: Callable[[], tuple[str, ...]]
    """Known once the pieces have been read."""
    height_pitch: Floats | None

    @classmethod
    def of(cls, episode: Episode) -> "Stream":
        frames = episode.frames
        return cls(
            frames.shape,
            [frames],
            episode.actions,
            episode.poses,
            lambda: episode.origins,
            episode.height_pitch,
        )

    def whole(self) -> Episode:
        frames = np.concatenate(list(self.pieces))
        return Episode(frames, self.actions, self.poses, self.origins(), self.height_pitch)


def shard_path(folder: Path, index: int) -> Path:
    return folder / f"shard-{index:05d}.h5"


def write_shard(path: Path, episodes: Sequence[Episode | Stream]) -> None:
    with atomic(path) as scratch, _Disk(scratch, "w+") as disk:
        with h5py.File(disk, "w", libver=(HDF5_VERSION, HDF5_VERSION)) as shard:
            for index, episode in enumerate(episodes):
                stream = episode if isinstance(episode, Stream) else Stream.of(episode)
                _write_episode(shard.create_group(str(index)), stream, disk)
        disk.check()


def _write_episode(group: h5py.Group, stream: Stream, disk: "_Disk") -> None:
    frames, mark, start = group.create_dataset("frames", stream.shape, np.uint8), Fingerprint(), 0
    for piece in stream.pieces:
        frames[start : start + len(piece)] = piece
        mark.add(piece)
        start += len(piece)
        disk.check()
    group["actions"] = as_stored(stream.actions)
    for name in ("poses", "height_pitch"):
        if (values := getattr(stream, name)) is not None:
            group.create_dataset(name, data=values, dtype="f8", fletcher32=True)
    # As bytes, since a str would go to the one heap that has no checksum.
    group.attrs["fingerprint"] = np.bytes_(mark.text(stream.actions))
    if origins := stream.origins():
        group.attrs["origins"] = np.bytes_(" ".join(origins))


class _Disk(FileIO):
    """Keeps write errors from HDF5, which swallows some on a full disk and can then crash."""

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[os.write(self.fileno(), rest) :]
        except OSError as error:
            self._error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = error
            return 0

    def check(self) -> None:
        if self._error:
            raise self._error


def write_manifest(path: Path, manifest: Manifest) -> None:
    content = {"format": FORMAT, "version": VERSION, **manifest._asdict()}
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(content, indent=1), encoding="utf-8")


def read_manifest(path: Path) -> Manifest:
    with _reading(path):
        content = json.loads(path.read_bytes())
        if content["format"] != FORMAT:
            raise ValueError(f"its format is not {FORMAT}")
        if content["version"] > VERSION:
            raise InputError(
                path.parent,
                f"it has format version {content['version']}, and this release reads {VERSION}",
                "Upgrade worldclone.",
            )
        counts = [int(count) for count in content["shards"]]
        return Manifest(counts, dict(content["source"]), dict(content.get("settings", {})))


def list_shard(path: Path, promised: int | None = None) -> list[ShardEntry]:
    """A shard's episodes, of which the manifest may have promised a number."""
    with _open(path) as shard:
        if promised not in (None, len(shard)):
            raise ValueError(f"it has {len(shard)} episodes, and {MANIFEST} says {promised}")
        return [_entry(path, shard, str(index)) for index in range(len(shard))]


def _entry(path: Path, shard: h5py.File, name: str) -> ShardEntry:
    """Through h5py's low level, as its objects take most of the time to open a large recording."""
    group = h5py.h5g.open(shard.id, name.encode())
    frames, stored = (h5py.h5d.open(group, key) for key in (b"frames", b"actions"))
    shape, steps = frames.shape, stored.shape
    check_frames(path, shape, frames.dtype)
    if steps[:1] != (shape[0] - 1,):
        raise ValueError(f"episode {name} has the wrong number of actions")
    actions = np.empty(steps, stored.dtype)
    stored.read(h5py.h5s.ALL, h5py.h5s.ALL, actions)
    mark = _text(group, b"fingerprint")
    origins = _text(group, b"origins").split() if h5py.h5a.exists(group, b"origins") else []
    has_poses = group.links.exists(b"poses")
    return ShardEntry(path, name, shape[1:3], actions, has_poses, mark, tuple(origins))


def _text(group: Any, name: bytes) -> str:
    attribute = h5py.h5a.open(group, name)
    attribute.read(text := np.empty(attribute.shape, attribute.dtype))
    return text.item().decode()


@contextmanager
def _open(path: Path) -> Iterator[h5py.File]:
    with _reading(path), h5py.File(path, locking=False) as shard:
        yield shard


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        AttributeError,
        KeyError,
        OSError,
        OverflowError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        cause = f"it is damaged ({error})" if path.exists() else "it is missing"
        raise InputError(path, cause, "Copy the recording again, or record it anew.") from error
