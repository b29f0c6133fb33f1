"""The stored form of a Recording: a JSON manifest and HDF5 shards (docs/formats.md)."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from worldclone.data.episode import Actions, Episode, Frames, as_stored, check_frames
from worldclone.data.errors import InputError
from worldclone.data.files import atomic
from worldclone.data.frames import Size

MANIFEST = "recording.json"
FORMAT = "worldclone-recording"
VERSION = 1
HDF5_VERSION = "v110"
"""From this layout on HDF5 checksums its own tables. Damage to older ones can hang a reader."""


@dataclass(frozen=True, eq=False)
class ShardEntry:
    """An episode in a shard, of which the actions have been read."""

    path: Path
    group: str
    size: Size
    actions: Actions
    has_poses: bool

    def read(self) -> Episode:
        with _reading(self.path), h5py.File(self.path, locking=False) as shard:
            group = shard[self.group]
            poses = group["poses"][()] if self.has_poses else None
            episode = Episode(group["frames"][()], self.actions.copy(), poses)
            if episode.fingerprint().encode() != np.bytes_(group.attrs["fingerprint"]):
                raise ValueError(f"episode {self.group} fails its checksum")
        episode.check(self.path)
        return episode

    def first_frames(self, count: int) -> Frames:
        with _reading(self.path), h5py.File(self.path, locking=False) as shard:
            return shard[self.group]["frames"][:count]


def shard_path(folder: Path, index: int) -> Path:
    return folder / f"shard-{index:05d}.h5"


def write_shard(path: Path, episodes: Sequence[Episode]) -> None:
    # Built in memory: on a full disk, HDF5 swallows some write errors and can then crash.
    image = BytesIO()
    with h5py.File(image, "w", libver=(HDF5_VERSION, HDF5_VERSION)) as shard:
        for index, episode in enumerate(episodes):
            group = shard.create_group(str(index))
            # As bytes, since a str would go to the one heap that has no checksum.
            group.attrs["fingerprint"] = np.bytes_(episode.fingerprint())
            group["frames"] = episode.frames
            group["actions"] = as_stored(episode.actions)
            if episode.poses is not None:
                group.create_dataset("poses", data=episode.poses, dtype="f8", fletcher32=True)
    with atomic(path) as scratch:
        scratch.write_bytes(image.getbuffer())


def write_manifest(folder: Path, counts: list[int], source: dict[str, Any]) -> None:
    """Written last: a folder without it is an unfinished recording."""
    manifest = {"format": FORMAT, "version": VERSION, "shards": counts, "source": source}
    with atomic(folder / MANIFEST) as scratch:
        scratch.write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def list_shards(folder: Path) -> tuple[list[ShardEntry], dict[str, Any]]:
    """Every episode that the manifest promises, and its note of where they came from."""
    with _reading(folder / MANIFEST):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT:
            raise ValueError(f"its format is not {FORMAT}")
        if manifest["version"] > VERSION:
            raise InputError(
                folder,
                f"it has format version {manifest['version']}, and this release reads {VERSION}",
                "Upgrade worldclone.",
            )
        counts, source = [int(count) for count in manifest["shards"]], dict(manifest["source"])
    entries = []
    for index, count in enumerate(counts):
        path = shard_path(folder, index)
        with _reading(path), h5py.File(path, locking=False) as shard:
            if len(shard) != count:
                raise ValueError(f"it has {len(shard)} episodes, and {MANIFEST} says {count}")
            for name in map(str, range(count)):
                group = shard[name]
                frames = group["frames"]
                check_frames(path, frames.shape, frames.dtype)
                if group["actions"].shape[:1] != (len(frames) - 1,):
                    raise ValueError(f"episode {name} has the wrong number of actions")
                actions = group["actions"][()]
                entries.append(ShardEntry(path, name, frames.shape[1:3], actions, "poses" in group))
    return entries, source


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
