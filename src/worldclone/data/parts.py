"""A recording in parts: a subfolder for each range of episodes, so that hosts share no file."""

import re
from itertools import islice
from pathlib import Path

from worldclone.data.errors import InputError
from worldclone.data.files import refuse_existing, visible
from worldclone.data.shards import MANIFEST, UNFINISHED

NAME = re.compile(r"part-(?P<part>\d+)-of-(?P<parts>[1-9]\d*)")
NAMED_PARTS = 8


def part_episodes(episodes: int, part: int, parts: int) -> range:
    return range(episodes * part // parts, episodes * (part + 1) // parts)


def part_folders(folder: Path) -> dict[Path, int]:
    """The parts that were begun in `folder`, and for each how many it expects there to be."""
    paths = visible(folder) if folder.is_dir() else []
    names = {path: NAME.fullmatch(path.name) for path in paths}
    return {path: int(name["parts"]) for path, name in names.items() if name and path.is_dir()}


def part_folder(folder: Path, part: int, parts: int) -> Path:
    """Where a part is written. Refuses a `folder` that holds anything but its fellows."""
    counts = set(part_folders(folder).values())
    if any((folder / name).exists() for name in (UNFINISHED, MANIFEST)):
        counts.add(1)
    if other := counts - {parts}:
        raise InputError(
            folder,
            f"it was made with other settings: parts was {min(other)} and is now {parts}",
            "Give the same settings, or choose another folder.",
        )
    if parts == 1:
        return folder
    if not counts:
        refuse_existing(folder, but=NAME.fullmatch)  # another host may have begun by now
    return _path(folder, part, parts)


def finished_parts(folder: Path) -> list[Path]:
    """All parts in order, or none if `folder` is not in parts. Refuses it while one is lacking."""
    counts = sorted(set(part_folders(folder).values()))
    if not counts:
        return []
    if len(counts) > 1:
        raise InputError(
            folder, f"it mixes parts of {counts[0]} and of {counts[1]}", "Move one kind away."
        )
    (parts,) = counts
    lacking = (
        part for part in range(parts) if not (_path(folder, part, parts) / MANIFEST).exists()
    )
    if named := [str(part) for part in islice(lacking, NAMED_PARTS)]:
        raise InputError(
            folder,
            f"it is unfinished: of {parts} parts it lacks number {', '.join(named)}"
            + (", …" if next(lacking, None) else ""),
            "Run `worldclone record` with each such --part, or copy their folders here.",
        )
    return [_path(folder, part, parts) for part in range(parts)]


def _path(folder: Path, part: int, parts: int) -> Path:
    return folder / f"part-{part}-of-{parts}"
