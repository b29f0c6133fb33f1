"""Any table with a column of pictures' names and columns of actions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from worldclone.data.files import reading, subfolders, visible
from worldclone.data.importers.media import PICTURE_SUFFIXES
from worldclone.data.importers.tables.log import Layout, take_named
from worldclone.data.importers.tables.text import read_table
from worldclone.data.importers.take import Options, Take

SUFFIXES = (".csv", ".tsv")
GLANCE_BYTES = 1 << 14


@dataclass(frozen=True)
class NamedLog:
    """A format whose table always has one name."""

    name: str
    read: Callable[[Path, Options], Take]

    def recognises(self, source: Path) -> bool:
        return any(map(self._is_log, _files(source, self._is_log)))

    def takes(self, source: Path, options: Options) -> Iterator[Take]:
        for path in _files(source, self._is_log):
            yield options.once(path, partial(self.read, path, options))

    def _is_log(self, path: Path) -> bool:
        return path.name.lower() == self.name


def recognises(source: Path) -> bool:
    if source.is_file():
        suffix = source.suffix.lower()
        return suffix in SUFFIXES or (suffix == ".txt" and _names_pictures(source))
    return bool(_tables(source))


def takes(source: Path, options: Options) -> Iterator[Take]:
    for path in _tables(source):
        yield options.once(path, partial(_take, path, options))


def _files(source: Path, wanted: Callable[[Path], bool]) -> list[Path]:
    """The file that is named, or the wanted ones in a folder and in its folders."""
    if source.is_file():
        return [source]
    paths = (path for folder in (source, *subfolders(source)) for path in visible(folder))
    return [path for path in paths if wanted(path) and path.is_file()]


def _take(path: Path, options: Options) -> Take:
    return take_named(read_table(path, options), options, Layout())


def _tables(source: Path) -> list[Path]:
    return _files(source, lambda p: p.suffix.lower() in SUFFIXES and _names_pictures(p))


def _names_pictures(path: Path) -> bool:
    with reading(path, "file"), path.open("rb") as file:
        start = file.read(GLANCE_BYTES).lower().replace(b"\0", b"")  # UTF-16 pads letters so
    return any(suffix.encode() in start for suffix in PICTURE_SUFFIXES)
