"""Writing a Recording, so that a second run can go on wherever the first one stopped.

Each file appears whole or not at all, and a shard ends where the episodes alone say. So the shards
that are there always begin what an unbroken run would write.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, count, takewhile
from math import prod
from pathlib import Path
from typing import Any

from worldclone.data.episode import Episode, check_steps
from worldclone.data.errors import InputError
from worldclone.data.files import SCRATCH_NAME, PathLike, refuse_existing, user_path
from worldclone.data.locks import exclusive
from worldclone.data.parts import NAME as PART_NAME
from worldclone.data.parts import part_folders
from worldclone.data.recording import Recording
from worldclone.data.shards import (
    MANIFEST,
    UNFINISHED,
    Manifest,
    Stream,
    list_shard,
    read_manifest,
    shard_path,
    write_manifest,
    write_shard,
)

SHARD_BYTES = 64 << 20
OWN_NAME = re.compile(rf"shard-\d+\.h5|{re.escape(UNFINISHED)}")
OTHER_FOLDER = "Give the same to go on, or choose another folder."


class Writer:
    """A folder that `open_writer` holds. Call `begin`, and then `finish`."""

    def __init__(self, folder: Path, say: Callable[[str], None]) -> None:
        self.folder, self._say = folder, say
        self._finished = (folder / MANIFEST).exists()

    def begin(self, source: dict[str, Any], settings: dict[str, Any], total: int | None) -> int:
        """How many of the `total` episodes are there already. Refuses those of other settings."""
        self._manifest = Manifest([], *json.loads(json.dumps([source, settings])))
        fellows = part_folders(self.folder.parent) if PART_NAME.fullmatch(self.folder.name) else {}
        for folder in (self.folder, *fellows):
            if (earlier := _earlier(folder)) and (changes := self._manifest.changes_from(earlier)):
                cause = f"it was made with other settings or data: {changes}"
                raise InputError(folder, cause, OTHER_FOLDER)
        if not _earlier(self.folder):
            write_manifest(self.folder / UNFINISHED, self._manifest)
        if kept := self.saved():
            self._say(f"{self.folder} holds {kept:,} of {total:,} episodes from an earlier run.")
        return kept

    def check_first(self, episode: Episode) -> None:
        """Refuse to go on unless the first episode that was saved is this one."""
        if list_shard(shard_path(self.folder, 0))[0].fingerprint() != episode.fingerprint():
            raise InputError(
                self.folder,
                "its first episode comes out differently now: the world or the policy has changed",
                OTHER_FOLDER,
            )

    def finish(self, episodes: Iterable[Episode | Stream]) -> None:
        """Write the episodes that follow the saved ones, in constant memory."""
        if self._finished:
            return
        # The last shard may have been cut short by Ctrl-C, so it is filled and written again.
        shards = self._shards()
        last = list_shard(shards[-1]) if shards else []
        if sum((len(entry.actions) + 1) * prod(entry.size) * 3 for entry in last) >= SHARD_BYTES:
            last = []
        elif last:
            shards.pop()
        counts = [len(list_shard(path)) for path in shards]
        stream = chain((entry.read() for entry in last), episodes)
        self._write(_checked(self.folder, stream, sum(counts)), counts, len(last))
        if not counts:
            raise InputError(self.folder, "there are no episodes to write", "Give at least one.")
        write_manifest(self.folder / UNFINISHED, self._manifest._replace(shards=counts))
        (self.folder / UNFINISHED).replace(self.folder / MANIFEST)
        self._finished = True

    def saved(self) -> int:
        return sum(len(list_shard(path)) for path in self._shards())

    def discard(self) -> None:
        """Remove an unfinished recording, from its end, so that a kill leaves a shorter one."""
        if (self.folder / UNFINISHED).exists():
            for path in [*reversed(self._shards()), self.folder / UNFINISHED]:
                path.unlink()

    def _shards(self) -> list[Path]:
        return list(takewhile(Path.exists, (shard_path(self.folder, i) for i in count())))

    def _write(self, episodes: Iterable[Episode | Stream], counts: list[int], stored: int) -> None:
        """Add shards and their `counts`. The first holds `stored` episodes already."""
        first, filled = len(counts), 0
        # One name for both, so that Ctrl-C cannot come between a shard's number and its episodes.
        filling: tuple[int, list[Episode]] = first, []
        writing: Future[None] | None = None
        try:
            # One shard goes to disk while the next is being made.
            with ThreadPoolExecutor(1) as disk:
                for episode in episodes:
                    index, batch = filling
                    if isinstance(episode, Stream):  # it fills the shard, and cannot wait
                        if writing:
                            writing.result()
                        write_shard(shard_path(self.folder, index), [*batch, episode])
                        counts.append(len(batch) + 1)
                        filling, filled = (index + 1, []), 0
                        continue
                    batch.append(episode)
                    filled += episode.frames.nbytes
                    if filled >= SHARD_BYTES:
                        if writing:
                            writing.result()
                        writing = disk.submit(write_shard, shard_path(self.folder, index), batch)
                        counts.append(len(batch))
                        filling, filled = (index + 1, []), 0
        finally:
            if writing:
                writing.result()  # no shard may follow one that failed
            index, batch = filling
            if len(batch) > (stored if index == first else 0):
                write_shard(shard_path(self.folder, index), batch)
        if batch:
            counts.append(len(batch))


@contextmanager
def open_writer(folder: Path, say: Callable[[str], None] = lambda _: None) -> Iterator[Writer]:
    """Hold a folder that is new, empty or an earlier run's. `say` tells the user what is kept."""
    _check_ours(folder)
    with exclusive(folder):
        for path in folder.iterdir():
            if _is_scratch(path.name):
                path.unlink()
        writer = Writer(folder, say)
        try:
            yield writer
        except BaseException as error:
            if not shard_path(folder, 0).exists():
                writer.discard()
            elif isinstance(error, KeyboardInterrupt):
                saved = f"{writer.saved():,} episodes are saved in {folder}"
                say(f"Stopped. {saved}. Run the same command again to go on.")
            raise


def _check_ours(folder: Path) -> None:
    """Refuse a folder that holds anything but a recording which a command can recognise."""
    try:
        refuse_existing(folder, but=_is_scratch)
    except InputError:
        earlier = _earlier(folder)
        if not (earlier and earlier.settings):
            raise


def write_recording(
    out: PathLike, episodes: Iterable[Episode], source: dict[str, Any] | None = None
) -> Recording:
    """Write episodes that cannot be had again into a new or empty folder: all of them, or none."""
    folder = user_path(out)
    with open_writer(folder) as writer:
        refuse_existing(folder)
        writer.begin(source or {}, {}, None)
        try:
            writer.finish(episodes)
        except BaseException:
            writer.discard()
            raise
    return Recording(folder)


def _earlier(folder: Path) -> Manifest | None:
    """The manifest under either name. Another host may rename or remove its own at any time."""
    for path in (folder / UNFINISHED, folder / MANIFEST):
        try:
            return read_manifest(path)
        except InputError as error:
            if not isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
                raise
    return None


def _is_scratch(name: str) -> bool:
    scratch = SCRATCH_NAME.fullmatch(name)
    return bool(scratch and OWN_NAME.fullmatch(scratch["name"]))


def _checked(
    folder: Path, episodes: Iterable[Episode | Stream], first: int
) -> Iterator[Episode | Stream]:
    """Only what is larger than a shard stays a stream."""
    shape = None
    for index, episode in enumerate(episodes, first):
        name = f"{folder}, episode {index}"
        if isinstance(episode, Stream) and prod(episode.shape) < SHARD_BYTES:
            episode = episode.whole()
        if isinstance(episode, Stream):
            frames = episode.shape
            check_steps(name, frames[0], episode.actions, episode.poses)
        else:
            frames = episode.frames.shape
            episode.check(name)
        shape = shape or (frames[1:], episode.actions.shape[1:])
        if frames[1:] != shape[0]:
            raise InputError(
                name, "its frame size differs from earlier ones", "Resize all episodes to one size."
            )
        if episode.actions.shape[1:] != shape[1]:
            raise InputError(
                name, "its kind of action differs from earlier ones", "Give one kind in all."
            )
        yield episode
