"""Udacity's car simulator: `driving_log.csv`, with each row's time in its pictures' names."""

from pathlib import Path

from worldclone.data.importers.table import NamedLog
from worldclone.data.importers.tables.log import Layout, take_named
from worldclone.data.importers.tables.text import read_table
from worldclone.data.importers.take import Options, Take

HEADER = ("center", "left", "right", "steering", "throttle", "brake", "speed")
"""The simulator writes none. The course's sample data has this one."""
LAYOUT = Layout(actions=HEADER[3:6], camera="center")


def _take(path: Path, options: Options) -> Take:
    table = read_table(path, options, HEADER)
    # Under a header of the user's own, the titles decide.
    usual = {*HEADER[3:6]} <= {cell.lower() for cell in table.header}
    return take_named(table, options, LAYOUT if usual else Layout(camera="center"))


FORMAT = NamedLog("driving_log.csv", _take)
