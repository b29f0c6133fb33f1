"""Udacity's car simulator: `driving_log.csv`, with each row's time in its pictures' names."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from worldclone.data.importers.table import log_files
from worldclone.data.importers.tables.log import Layout, take_named
from worldclone.data.importers.tables.text import read_table
from worldclone.data.importers.take import Options, Take

HEADER = ("center", "left", "right", "steering", "throttle", "brake", "speed")
"""The simulator writes none. The course's sample data has this one."""
LAYOUT = Layout(actions=HEADER[3:6], camera="center")


def recognises(source: Path) -> bool:
    return any(map(_is_log, log_files(source, _is_log)))


def takes(source: Path, options: Options) -> Iterator[Take]:
    for path in log_files(source, _is_log):
        yield options.once(path, partial(_take, path, options))


def _is_log(path: Path) -> bool:
    return path.name.lower() == "driving_log.csv"


def _take(path: Path, options: Options) -> Take:
    table = read_table(path, options, HEADER)
    # Under a header of the user's own, the titles decide.
    usual = {*HEADER[3:6]} <= {cell.lower() for cell in table.header}
    return take_named(table, options, LAYOUT if usual else Layout(camera="center"))
