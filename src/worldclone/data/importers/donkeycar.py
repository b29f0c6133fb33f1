"""Donkeycar's tubs: catalogs with a JSON record a line, or before version 4 a file a record."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from worldclone.data.files import reading, subfolders, visible
from worldclone.data.importers.tables.log import Layout, take_named
from worldclone.data.importers.tables.text import Row, Table
from worldclone.data.importers.take import Options, Skipped, Take

MANIFEST, INDEX = "manifest.json", "_index"
CATALOG, RECORD = re.compile(r"catalog_\d+\.catalog"), re.compile(r"record_(\d+)\.json")
COMMANDS = (
    ("user/angle", "user/throttle"),
    ("user/steering", "user/throttle"),
    ("steering", "throttle"),
)
"""As Donkeycar's templates name them."""
PILOTED = {"local_angle": 1, "local": 2}
"""By `user/mode`, how many of the two commands the autopilot gives."""

Record = dict[str, Any]


def recognises(source: Path) -> bool:
    return bool(_tubs(source))


def takes(source: Path, options: Options) -> Iterator[Take | Skipped]:
    for tub in _tubs(source):
        yield options.once(tub, partial(_take, tub, options))


def _tubs(source: Path) -> list[Path]:
    folders = [source, *subfolders(source)] if source.is_dir() else []
    return [
        folder
        for folder in folders
        if any(CATALOG.fullmatch(p.name) or RECORD.fullmatch(p.name) for p in folder.iterdir())
    ]


def _take(tub: Path, options: Options) -> Take | Skipped:
    deleted, remarks = _deleted(tub), []
    # A number comes again after a crash, and the later record's picture has replaced the earlier's.
    records = {record.get(INDEX, place): record for place, record in _records(tub)}
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    if len(header) < 2:
        return Skipped(tub, f"it holds no {'readable ' * bool(records)}records")
    commands = next((pair for pair in COMMANDS if {*pair} <= {*header}), None)
    if commands and not options.columns and _follow_pilot(records.values(), commands):
        remarks.append("Where the autopilot drove, its commands are taken.")
    rows = [
        Row(
            f"record {key}" if INDEX in record else key,
            ["" if record.get(title) is None else str(record[title]) for title in header],
            "deleted records" if key in deleted else "damaged records" * (len(record) < 2),
        )
        for key, record in records.items()
    ]
    layout = Layout(commands, "cam/image_array", INDEX)
    take = take_named(Table(tub, header, rows), options, layout)
    return replace(take, remarks=(*take.remarks, *remarks))


def _records(tub: Path) -> Iterator[tuple[str, Record]]:
    """Of every catalog that is there: a manifest that was not saved last lists only some."""
    for path in visible(tub):
        if CATALOG.fullmatch(path.name):
            with reading(path, "catalog"):
                for number, line in enumerate(path.read_bytes().splitlines(), 1):
                    if line.strip():
                        yield f"{path.name}, line {number}", _parsed(line)
        elif named := RECORD.fullmatch(path.name):
            with reading(path, "record"):
                yield path.name, _parsed(path.read_bytes()) | {INDEX: int(named[1])}


def _parsed(text: bytes) -> Record:
    """Empty where a power cut has damaged it."""
    try:
        record = dict(json.loads(text))
        return record | {INDEX: int(record[INDEX])} if INDEX in record else record
    except (OverflowError, RecursionError, TypeError, ValueError):
        return {}


def _deleted(tub: Path) -> set[int]:
    deleted: set[int] = set()
    if (path := tub / MANIFEST).exists():
        with reading(path, "tub manifest"):
            lines = [line for line in path.read_bytes().splitlines() if line.strip()]
            if len(lines) < 5:
                raise ValueError("it lacks the fifth line, which lists the deleted records")
            deleted.update(json.loads(lines[4])["deleted_indexes"])
    if (path := tub / "meta.json").exists():
        with reading(path, "tub file"):
            deleted.update(json.loads(path.read_bytes() or "{}").get("exclude", ()))
    if (path := tub / "exclude.json").exists():
        with reading(path, "tub file"):
            deleted.update(json.loads(path.read_bytes()))
    return deleted


def _follow_pilot(records: Iterable[Record], commands: tuple[str, str]) -> bool:
    """Put the commands that the car obeyed in the user's place. Whether any was the pilot's."""
    piloted = False
    for record in records:
        angle = record.get("pilot/angle", record.get("pilot/steering"))
        count = PILOTED.get(str(record.get("user/mode")), 0)
        record.update(zip(commands[:count], (angle, record.get("pilot/throttle")), strict=False))
        piloted |= count > 0
    return piloted
