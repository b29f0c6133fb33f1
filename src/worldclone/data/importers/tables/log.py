"""A table → a take: with frames from elsewhere, or with the pictures that its rows name."""

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from unicodedata import normalize

import numpy as np

from worldclone.data.episode import Floats
from worldclone.data.errors import InputError
from worldclone.data.files import walk
from worldclone.data.importers.media import (
    PICTURE_SUFFIXES,
    UnreadablePicture,
    pictures,
    read_picture,
)
from worldclone.data.importers.tables.columns import (
    action_columns,
    listed,
    picture_columns,
    read_values,
)
from worldclone.data.importers.tables.order import MISSING, Ordered, put_in_order
from worldclone.data.importers.tables.text import Row, Table, names_picture
from worldclone.data.importers.take import (
    NO_PICTURE,
    UNREADABLE,
    Footage,
    Options,
    Take,
    pick_camera,
)
from worldclone.data.importers.timeline import without_faulty

PICTURE_DEPTH = 3
"""Folders below a table's own in which its pictures are looked for."""


@dataclass(frozen=True)
class Layout:
    """What a format knows of its table. Whatever it leaves open, the titles decide."""

    actions: Sequence[str] | None = None
    """Continuous commands, each in force from its own row to the next."""
    camera: str | None = None
    counter: str | None = None
    poses: Callable[[Table, Sequence[Row], Sequence[int]], Floats] | None = None
    pose_columns: Sequence[str] = ()


def take_beside(
    source: object,
    table: Table,
    options: Options,
    footage: Footage,
    times: Floats | None = None,
    late: bool = False,
) -> Take:
    """Frames that the table does not name go with its rows in order, so no row may be missing.

    `times` are the frames' own. With `late`, the first row goes with the second frame.
    """
    actions, picture = (
        action_columns(table, options.columns),
        next(iter(picture_columns(table)), None),
    )
    ordered = put_in_order(table, picture, actions)
    for cut in ordered.cuts:
        if cut.cause == MISSING:
            raise table.refusal(
                ordered.rows[cut.frame],
                "its frame number follows a gap",
                "Keep exactly one row for each step.",
            )
    if ordered.times is not None:
        times = ordered.times
        if len(times) == footage.shape[0] - 1 > 1:  # the first or the last frame has no row
            usual = np.median(np.diff(times))
            times = np.r_[times[0] - usual, times] if late else np.r_[times, times[-1] + usual]
    values = read_values(table, ordered.rows, actions)
    return Take(
        source,
        footage,
        values.actions,
        remarks=(_roles(table, actions, picture, ordered),),
        parts=values.parts,
        times=times,
        cuts=[cut._replace(frame=cut.frame + late) for cut in ordered.cuts],
    )


def take_named(table: Table, options: Options, layout: Layout) -> Take:
    """Rows that are faulty, or whose picture cannot be read, are left out, and cut the walk."""
    cameras = {table.header[at]: at for at in picture_columns(table)}
    if not cameras:
        raise InputError(
            table.path,
            "no column of it names pictures",
            "Add one, or give a folder that holds the frames beside actions.csv.",
        )
    usual = layout.camera if layout.camera in cameras else None
    picture = cameras[pick_camera(table.path, cameras, options.camera or usual)]
    actions = action_columns(table, options.columns or layout.actions)
    posed = [table.header.index(name) for name in layout.pose_columns]
    needed = [*actions, *posed] if layout.actions else posed
    rows = [_checked(table, row, picture, needed) for row in table.rows]
    counter = table.header.index(layout.counter) if layout.counter else None
    ordered = put_in_order(replace(table, rows=rows), picture, actions, counter)

    files = locate(table, {row(picture) for row in rows if not row.fault})
    faults, checksum = [], 0
    for row in ordered.rows:
        faults.append(row.fault or ("" if row(picture) in files else NO_PICTURE))
        if not faults[-1]:
            path = files[row(picture)]
            try:
                checksum = zlib.crc32(read_picture(path, path).tobytes(), checksum)
            except UnreadablePicture:
                faults[-1] = UNREADABLE
            options.advance(1)
    kept, cuts = without_faulty(faults, ordered.cuts, lambda at: ordered.rows[at].place)
    if not len(kept) and not all(row.fault for row in rows):
        raise InputError(
            table.path,
            f"none of its pictures, such as {next(r(picture) for r in rows if not r.fault)}, "
            "is there and can be read",
            f"Put them in its folder, or at most {PICTURE_DEPTH} folders below.",
        )
    good = [ordered.rows[at] for at in kept]
    paths = [files[row(picture)] for row in good]
    values = read_values(table, good, actions)
    # A command holds from its row's time on, unless a blank in the first row shows otherwise.
    in_force = ordered.times is not None and all(row(actions[0]) for row in good[:1])
    return Take(
        table.path,
        pictures(len(paths), lambda: ((path, path) for path in paths)),
        values.actions,
        "out" if layout.actions or in_force else None,
        layout.poses(table, good, posed) if layout.poses else None,
        remarks=(_roles(table, actions, picture, ordered, posed),),
        parts=values.parts,
        continuous=bool(layout.actions),
        times=None if ordered.times is None else ordered.times[kept],
        timed=in_force,
        cuts=cuts,
        checksum=checksum,
    )


def locate(table: Table, names: set[str]) -> dict[str, Path]:
    """The file that each name means, whichever machine's path it has.

    That is the one near the table whose path ends most like it, unless it fits another name better.
    """
    place = table.path.absolute()
    folder, near = place if place.is_dir() else place.parent, defaultdict(list)
    found = {}
    for name in names:
        path = folder / name.replace("\\", "/")
        if path.is_relative_to(folder) and os.path.isfile(path):  # noqa: PTH113
            found[name] = path
    if len(found) == len(names):
        return found
    for path in walk(folder, PICTURE_DEPTH + 1, PICTURE_SUFFIXES):
        near[_steps(path.name)[0]].append(path)
    claims: dict[Path, tuple[float, str]] = {path: (np.inf, name) for name, path in found.items()}
    for name in sorted(names - set(found)):
        steps = _steps(name)
        fits = sorted(((_shared(steps, _steps(str(p))), p) for p in near[steps[0]]), reverse=True)
        if len(fits) > 1 and fits[0][0] == fits[1][0]:
            raise InputError(
                table.path,
                f"its picture {name} may be {fits[0][1]} or {fits[1][1]}",
                "Move one of their folders away.",
            )
        if fits:
            claims[fits[0][1]] = max(claims.get(fits[0][1], (0, "")), (fits[0][0], name))
        elif os.path.isfile(name):  # noqa: PTH113  (Path.is_file raises on a name too long)
            found[name] = Path(name)
    return found | {name: path for path, (_, name) in claims.items() if name not in found}


def file_name(cell: str) -> str:
    return _steps(cell)[0]


def _steps(path: str) -> list[str]:
    """From the file's name up, as a file system that ignores case compares them."""
    return re.split(r"[\\/]+", normalize("NFC", path).casefold())[::-1]


def _shared(one: list[str], other: list[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))


def _checked(table: Table, row: Row, picture: int, needed: Sequence[int]) -> Row:
    faults = [f"rows without {table.header[at]}" for at in needed if not row(at)]
    fault = next(iter(faults), "") if names_picture(row(picture)) else NO_PICTURE
    return row._replace(fault=row.fault or fault)


def _roles(
    table: Table,
    actions: Sequence[int],
    picture: int | None,
    ordered: Ordered,
    poses: Sequence[int] = (),
) -> str:
    """Which columns were used for what, and which were not."""
    roles = {
        "action": actions,
        "picture": [] if picture is None else [picture],
        "order": ordered.used,
        "pose": poses,
    }
    used = {at for columns in roles.values() for at in columns}
    roles["not used"] = [at for at, cell in enumerate(table.header) if cell and at not in used]
    said = (
        f"{role}: {listed([table.header[at] for at in columns])}"
        for role, columns in roles.items()
        if columns
    )
    return f"Columns. {'. '.join(text[0].upper() + text[1:] for text in said)}."
