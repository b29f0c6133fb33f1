"""AirSim's recorder: `airsim_rec.txt`, with the car's controls and its true pose in each row."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from worldclone.data.episode import Floats
from worldclone.data.importers.table import NamedLog
from worldclone.data.importers.tables.columns import picture_columns, read_values
from worldclone.data.importers.tables.log import Layout, take_named
from worldclone.data.importers.tables.text import Row, Table, read_table
from worldclone.data.importers.tables.titles import title_of
from worldclone.data.importers.take import Options, Take
from worldclone.data.importers.timeline import heading

CONTROLS = ("Steering", "Throttle", "Brake", "Handbrake")
POSE = ("POS_X", "POS_Y", "Q_W", "Q_X", "Q_Y", "Q_Z")


def _take(path: Path, options: Options) -> Take:
    table = _one_column_a_camera(read_table(path, options))
    written = {title_of(cell).upper(): cell for cell in table.header}
    # Early releases wrote no pose and no handbrake. A drone has no controls at all.
    controls = [name for name in CONTROLS if name.upper() in written] or None
    pose = [written[name] for name in POSE] if {*POSE} <= {*written} else []
    layout = Layout(controls, poses=_poses if pose else None, pose_columns=pose)
    return take_named(table, options, layout)


def _one_column_a_camera(table: Table) -> Table:
    """The last cell lists the pictures of all cameras, with semicolons between them."""
    last = len(table.header) - 1
    count = max((row(last).count(";") + 1 for row in table.rows), default=1)
    if count == 1 or last not in picture_columns(table):
        return table
    rows = [row._replace(cells=[*row.cells[:last], *row(last).split(";")]) for row in table.rows]
    return Table(table.path, [*table.header[:last], *map(str, range(count))], rows)


def _poses(table: Table, rows: Sequence[Row], columns: Sequence[int]) -> Floats:
    """AirSim's y points right and its z down, so both y and the heading change their sign."""
    values = read_values(table, rows, columns).actions
    return np.column_stack([values[:, 0], -values[:, 1], -heading(*values[:, 2:].T)])


FORMAT = NamedLog("airsim_rec.txt", _take)
