"""A folder for each episode, with numbered pictures or one video, and `actions.csv`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from worldclone.data.errors import InputError
from worldclone.data.files import subfolders, visible
from worldclone.data.importers.media import picture_files, picture_series
from worldclone.data.importers.tables.columns import picture_columns
from worldclone.data.importers.tables.log import Layout, file_name, take_beside, take_named
from worldclone.data.importers.tables.text import Table, read_table
from worldclone.data.importers.take import Options, Skipped, Take, pick_camera
from worldclone.data.importers.video import VIDEO_SUFFIXES, whole_video

SHEET_NAMES = [f"{stem}.{end}" for stem in ("actions", "action") for end in ("csv", "tsv", "txt")]

Stream = Path | list[Path]
"""A video, or a series of pictures."""


def recognises(source: Path) -> bool:
    if not source.is_dir():
        return False
    return bool(_pairs(source) or any(map(_sheet, [source, *subfolders(source)])))


def takes(source: Path, options: Options) -> Iterator[Take | Skipped]:
    folders = subfolders(source)
    if not any(map(_sheet, folders)):
        if _sheet(source):
            folders = [source]
        elif pairs := _pairs(source):
            yield from _paired(source, pairs, options)
            return
    for folder in folders:
        sheet, streams = _sheet(folder), _streams(folder)
        if sheet is not None:
            yield _episode(folder, read_table(sheet, options), streams, options)
        elif streams:
            raise InputError(folder, "it has frames but no actions.csv", "Add one, or move it out.")
        else:
            yield Skipped(folder, "it holds neither frames nor actions.csv")


def _episode(folder: Path, table: Table, streams: dict[str, Stream], options: Options) -> Take:
    columns = picture_columns(table)
    if columns and options.camera not in streams and not _videos(folder):
        names = sorted(file_name(row(columns[0])) for row in table.rows)
        # T rows for T+1 pictures leave the last or the first without a row.
        for series in (s for s in streams.values() if isinstance(s, list) and len(columns) == 1):
            own = [file_name(path.name) for path in series]
            if (late := names == sorted(own[1:])) or names == sorted(own[:-1]):
                return take_beside(folder, table, options, picture_files(series), late=late)
        return options.once(folder, partial(take_named, table, options, Layout()))
    return _take(folder, table, streams[pick_camera(folder, streams, options.camera)], options)


def _take(source: Path, table: Table, stream: Stream, options: Options) -> Take:
    if isinstance(stream, list):
        return take_beside(source, table, options, picture_files(stream))
    return take_beside(source, table, options, *options.once(stream, partial(whole_video, stream)))


def _videos(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.suffix.lower() in VIDEO_SUFFIXES]


def _sheet(folder: Path) -> Path | None:
    files = {path.name.lower(): path for path in visible(folder)}
    return next((files[name] for name in SHEET_NAMES if name in files), None)


def _streams(folder: Path) -> dict[str, Stream]:
    """Each video and each series of pictures, here or one folder down, by a name for --camera."""
    streams: dict[str, Stream] = {path.name: path for path in _videos(folder)}
    for place in [folder, *subfolders(folder)]:
        series = picture_series(place)
        for name, paths in series.items():
            if place != folder:
                name = place.name if len(series) == 1 else f"{place.name}/{name}"
            streams[name] = paths
    return streams


def _pairs(folder: Path) -> dict[Path, Path]:
    """Videos that lie side by side, and for each the CSV file of its name."""
    sheets = {path.stem: path for path in visible(folder) if path.suffix.lower() == ".csv"}
    return {path: sheets[path.stem] for path in _videos(folder) if path.stem in sheets}


def _paired(folder: Path, pairs: dict[Path, Path], options: Options) -> Iterator[Take | Skipped]:
    for path in visible(folder):
        if path in pairs:
            yield _take(path, read_table(pairs[path], options), path, options)
        elif path.suffix.lower() in VIDEO_SUFFIXES:
            raise InputError(path, f"there is no {path.stem}.csv", "Add one, or move it away.")
        elif path.suffix.lower() == ".csv" and path not in pairs.values():
            yield Skipped(path, "there is no video of its name")
