"""Recordings that are no folder: episodes in memory, several recordings as one, parts of one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from os import PathLike as OsPath
from pathlib import Path
from typing import Any

import numpy as np

from worldclone.data.episode import Episode, Frames, as_stored
from worldclone.data.errors import InputError, describe_changes
from worldclone.data.files import PathLike
from worldclone.data.opening import as_recording
from worldclone.data.recording import Entry, Recording

Data = Recording | PathLike | Iterable[Episode] | Iterable[Recording | PathLike]
Span = tuple[int, int, int]
"""An episode's number, a first frame and a last."""

WORLD_KEYS = (
    "name", "map_seed", "map", "step", "turn", "physics", "inertia", "delay", "box", "up", "scale",
    "digest", "image_key",
)  # fmt: skip
"""What `record` notes in a source that changes the frames which an action leads to."""


class Gathered(Recording):
    """Its `path` only names it in messages."""

    def __init__(
        self,
        name: PathLike,
        entries: Sequence[Entry],
        source: dict[str, Any],
        parts: Sequence[Recording] = (),
    ) -> None:
        self._hold(Path(name), entries, source)
        self.parts = parts
        """The recordings that were joined, if any."""


def gather(data: Data) -> Recording:
    """A recording or its folder, several of one world, or episodes."""
    if isinstance(data, Recording | str | OsPath):
        return as_recording(data)
    items: list[Any] = list(data) if isinstance(data, Iterable) else [data]
    if not items:
        raise InputError("data", "it holds no episodes", "Give at least one.")
    if all(isinstance(item, Episode) for item in items):
        return Gathered("episodes", [_InMemory(*pair) for pair in enumerate(items)], {})
    if all(isinstance(item, Recording | str | OsPath) for item in items):
        return as_recording(items[0]) if len(items) == 1 else _join([*map(as_recording, items)])
    raise InputError(
        "data",
        f"it holds {' and '.join(sorted({type(item).__name__ for item in items}))}",
        "Give recordings or their folders, or else a list of worldclone.Episode(frames, actions).",
    )


def excerpts(recording: Recording, spans: Iterable[Span]) -> Recording:
    """An episode for each span."""
    entries = [_Excerpt(recording.entries[index], first, last) for index, first, last in spans]
    return Gathered(recording.path, entries, recording.source)


def folders(recording: Recording) -> list[Path]:
    """Where it lies on disk."""
    return [part.path for part in getattr(recording, "parts", [recording])]


def world_changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """How the worlds of two sources differ. Empty if they do not, or if either names none."""
    old, new = ({key: source.get(key) for key in WORLD_KEYS} for source in (then, now))
    if old["name"] and new["name"] and old["digest"] and old["digest"] == new["digest"]:
        new["name"] = old["name"]  # one file, which has been moved
    return describe_changes(old, new) if old["name"] and new["name"] else ""


class _InMemory:
    def __init__(self, index: int, episode: Episode) -> None:
        self.path, self.origins = Path(f"episodes[{index}]"), episode.origins
        poses = None if episode.poses is None else np.asarray(episode.poses)
        frames, actions = np.asarray(episode.frames), np.asarray(episode.actions)
        self._episode = replace(episode, frames=frames, actions=actions, poses=poses)
        self._episode.check(self.path)
        self.size, self.actions = (frames.shape[1], frames.shape[2]), as_stored(actions)
        self.has_poses = poses is not None

    def read(self) -> Episode:
        whole = self._episode
        poses = None if whole.poses is None else whole.poses.astype(np.float64)
        return replace(whole, frames=whole.frames.copy(), actions=self.actions.copy(), poses=poses)

    def fingerprint(self) -> str:
        return self._episode.fingerprint()

    def first_frames(self, count: int) -> Frames:
        return self._episode.frames[:count]


@dataclass(eq=False)
class _Excerpt:
    whole: Entry
    first: int
    last: int

    def __post_init__(self) -> None:
        whole = self.whole
        self.path, self.size, self.origins = whole.path, whole.size, whole.origins
        self.actions, self.has_poses = whole.actions[self.first : self.last], whole.has_poses

    def read(self) -> Episode:
        whole, span = self.whole.read(), slice(self.first, self.last + 1)
        poses, rest = (None if x is None else x[span] for x in (whole.poses, whole.height_pitch))
        return Episode(whole.frames[span], self.actions.copy(), poses, self.origins, rest)

    def fingerprint(self) -> str:
        return self.read().fingerprint()

    def first_frames(self, count: int) -> Frames:
        return self.whole.first_frames(min(self.first + count, self.last + 1))[self.first :]


def _join(parts: list[Recording]) -> Recording:
    model = next((part for part in parts if "name" in part.source), parts[0])
    named = max(parts, key=lambda part: len(part.action_names))
    for part in parts:
        if changes := world_changes(model.source, part.source):
            raise InputError(
                part.path,
                f"it shows another world than {model.path}: {changes}",
                "Give recordings of one world.",
            )
        if part.action_names != named.action_names[: len(part.action_names)]:
            raise InputError(
                part.path,
                f"its actions are {part.action_names}, and those of {named.path} differ",
                "Import it with --names, or record it with --moves, "
                f"as {','.join(named.action_names)!r}.",
            )
    source = model.source | ({"action_names": named.action_names} if named.action_names else {})
    entries = _without_repeats([entry for part in parts for entry in part.entries])
    return Gathered(" + ".join(str(part.path) for part in parts), entries, source, parts)


def _without_repeats(entries: list[Entry]) -> list[Entry]:
    """Two recordings of one seed hold the same walks, or one holds the beginnings of the other's.

    A repeat would put into training what is held out.
    """
    walks = [(hash(entry.first_frames(1).tobytes()), entry.actions.tobytes()) for entry in entries]
    order = sorted(range(len(walks)), key=lambda index: (walks[index], -index))
    repeats = {
        index
        for index, later in pairwise(order)
        if walks[index][0] == walks[later][0] and walks[later][1].startswith(walks[index][1])
    }
    return [entry for index, entry in enumerate(entries) if index not in repeats]
