"""A folder for each episode, with numbered pictures or one video, and `actions.csv`."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from worldclone.data.errors import InputError
from worldclone.data.files import visible
from worldclone.data.importers.media import VIDEO_SUFFIXES, picture_files, picture_series, video
from worldclone.data.importers.sheet import read_actions
from worldclone.data.importers.take import Footage, Skipped, Take, pick_camera

SHEET_NAMES = [f"{stem}.{end}" for stem in ("actions", "action") for end in ("csv", "tsv", "txt")]


def recognises(source: Path) -> bool:
    if not source.is_dir():
        return False
    return bool(_pairs(source) or any(map(_sheet, [source, *_subfolders(source)])))


def takes(source: Path, camera: str | None) -> Iterator[Take | Skipped]:
    folders = _subfolders(source)
    if not any(map(_sheet, folders)):
        if _sheet(source):
            folders = [source]
        elif pairs := _pairs(source):
            yield from _paired(source, pairs)
            return
    for folder in folders:
        sheet, streams = _sheet(folder), _streams(folder)
        if sheet is not None:
            footage = streams[pick_camera(folder, streams, camera)]()
            yield Take(folder, footage, read_actions(sheet))
        elif streams:
            raise InputError(folder, "it has frames but no actions.csv", "Add one, or move it out.")
        else:
            yield Skipped(folder, "it holds neither frames nor actions.csv")


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.is_dir()]


def _videos(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.suffix.lower() in VIDEO_SUFFIXES]


def _sheet(folder: Path) -> Path | None:
    files = {path.name.lower(): path for path in visible(folder)}
    return next((files[name] for name in SHEET_NAMES if name in files), None)


def _streams(folder: Path) -> dict[str, Callable[[], Footage]]:
    """Each video and each series of pictures, here or one folder down, by a name for --camera."""
    streams: dict[str, Callable[[], Footage]] = {}
    for path in _videos(folder):
        streams[path.name] = partial(video, path)
    for place in [folder, *_subfolders(folder)]:
        series = picture_series(place)
        for name, paths in series.items():
            if place != folder:
                name = place.name if len(series) == 1 else f"{place.name}/{name}"
            streams[name] = partial(picture_files, paths)
    return streams


def _pairs(folder: Path) -> dict[Path, Path]:
    """Videos that lie side by side, and for each the CSV file of its name."""
    sheets = {path.stem: path for path in visible(folder) if path.suffix.lower() == ".csv"}
    return {path: sheets[path.stem] for path in _videos(folder) if path.stem in sheets}


def _paired(folder: Path, pairs: dict[Path, Path]) -> Iterator[Take | Skipped]:
    for path in visible(folder):
        if path in pairs:
            yield Take(path, video(path), read_actions(pairs[path]))
        elif path.suffix.lower() in VIDEO_SUFFIXES:
            raise InputError(path, f"there is no {path.stem}.csv", "Add one, or move it away.")
        elif path.suffix.lower() == ".csv" and path not in pairs.values():
            yield Skipped(path, "there is no video of its name")
