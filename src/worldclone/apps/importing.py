"""Frames and actions in another layout → a Recording."""

import csv
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from math import inf, prod
from numbers import Real
from pathlib import Path

from rich.filesize import decimal

from worldclone import progress
from worldclone.data.episode import MAX_SIDE_PIXELS
from worldclone.data.errors import InputError, Unwritable, check_choice, require_whole
from worldclone.data.files import PathLike, atomic, user_path
from worldclone.data.frames import fit_size
from worldclone.data.importers.actions import ALIGNMENTS
from worldclone.data.importers.digests import digests
from worldclone.data.importers.formats import (
    FORMATS,
    LOGS,
    WITH_COLUMNS,
    recognise,
    unrecognised,
)
from worldclone.data.importers.plan import Plan, Request, make_plan
from worldclone.data.importers.take import Options
from worldclone.data.recording import Recording
from worldclone.data.writer import open_writer
from worldclone.extras import needing

MAX_SHIFT_STEPS = 100
NAMED_SKIPS, NAMED_CUTS = 10, 3
CUTS_FILE = "cuts.csv"
SUGGESTED_SIDE_PIXELS = 128
LARGE_BYTES = 100_000_000


def import_data(
    source: PathLike,
    out: PathLike,
    *,
    format: str | None = None,
    actions: str | None = None,
    camera: str | None = None,
    names: str | Sequence[str] | None = None,
    size: int | None = None,
    shift: int = 0,
    columns: str | Sequence[str] | None = None,
    rate: float | None = None,
    encoding: str | None = None,
) -> Recording:
    """Convert `source` into a recording in `out` (docs/importing.md). A second call continues it.

    `actions` is "into" or "out", for sources with as many actions as frames. `names` gives the
    names of actions 0, 1, …. `size` is the frames' new longer side. With `shift`, action t is
    taken to lead from frame t + shift. `columns` names what holds the action, `rate` resamples to
    so many steps a second, and `encoding` is that of tables which are not in UTF-8.
    """
    path, folder = user_path(source), user_path(out)
    if format is not None:
        check_choice("format", format, FORMATS)
    if actions is not None:
        check_choice("actions", actions, ALIGNMENTS)
    if size is not None:
        require_whole("size", size, 1, MAX_SIDE_PIXELS)
    require_whole("shift", shift, -MAX_SHIFT_STEPS, MAX_SHIFT_STEPS)
    if rate is not None and not (isinstance(rate, Real) and 0 < rate < inf):
        raise InputError("rate", f"{rate!r} is not allowed", "Give steps a second, above 0.")
    _check_encoding(encoding)
    _check_paths(path, folder)
    format = format or recognise(path)
    if format is None:
        raise unrecognised(path)
    if columns and format not in WITH_COLUMNS:
        raise InputError("columns", f"the format {format} has none", "Leave --columns out.")
    if format == "recording":
        names = names or Recording(path).action_names
    if format == "ros":
        with needing(str(path), "ros"):
            import_module("rosbags")
    options = Options(camera, _listed("columns", columns), encoding)
    names = _listed("names", names, str.lower)
    request = Request(path, format, actions, names, size, int(shift), rate and float(rate))

    with open_writer(folder, progress.say) as writer:
        with progress.task(f"Checking {path} ({format})", None) as advance:
            plan = make_plan(replace(request, options=replace(options, advance=advance)))
            _foretell(plan)
            # The first pass has read all of a log, whose pictures may lie anywhere.
            files = {"source": plan.checksum} if format in LOGS else digests(path, format, advance)
        kept = writer.begin(plan.describe(), {"size": plan.size, **files}, plan.count)
        try:
            writer.finish(progress.track(plan.episodes(kept), "Importing", plan.count - kept))
        except InputError as error:
            # Once it is mended, the source is another, from which this start could not go on.
            if not kept and not isinstance(error, Unwritable):
                writer.discard()
            raise
        _list_cuts(plan, folder / CUTS_FILE)
    return Recording(folder)


def _check_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, ValueError) as error:
        raise InputError(
            "encoding", f"{encoding!r} is unknown", "Give one such as cp1252 or utf-16."
        ) from error


def _check_paths(source: Path, out: Path) -> None:
    if not source.exists():
        raise InputError(source, "there is no such file or folder", "Check the path.")
    if out.resolve().is_relative_to(source.resolve()):
        raise InputError(out, "it lies inside the source", "Choose a folder outside it.")


def _listed(
    option: str, names: str | Sequence[str] | None, fold: Callable[[str], str] = str
) -> list[str] | None:
    if not names:
        return None
    listed = names.split(",") if isinstance(names, str) else names
    cleaned = [" ".join(fold(str(name)).split()) for name in listed]
    if "" in cleaned or len(set(cleaned)) < len(cleaned):
        raise InputError(option, f"{names!r} has a blank or repeated name", "List each name once.")
    return cleaned


def _foretell(plan: Plan) -> None:
    """How the source is read, and what it will take, before anything large is written."""
    for remark in plan.remarks:
        progress.say(remark)
    for source, reason in plan.skipped[:NAMED_SKIPS]:
        progress.say(f"Skipped {source}: {reason}.")
    if len(plan.skipped) > NAMED_SKIPS:
        progress.say(f"Skipped {len(plan.skipped) - NAMED_SKIPS:,} more.")
    if len(plan.layouts) > 1:
        progress.say(f"The episodes show {len(plan.layouts):,} maps, and a clone learns only one.")
    smaller = fit_size(plan.size, SUGGESTED_SIDE_PIXELS)
    expected, less = (plan.frames * prod(size) * 3 for size in (plan.size, smaller))
    advice = f" With --size {SUGGESTED_SIDE_PIXELS} they would take {decimal(less)}."
    progress.say(
        "{:,} frames of {}×{} will take {}.".format(plan.frames, *plan.size, decimal(expected))
        + (advice if expected > max(LARGE_BYTES, 2 * less) else "")
    )


def _list_cuts(plan: Plan, path: Path) -> None:
    if not plan.cuts:
        return
    places = defaultdict(list)
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["source", "place", "cause"])
        for source, cut in plan.cuts:
            rows.writerow([Path(str(source)).absolute(), cut.place, cut.cause])
            places[cut.cause].append(cut.place)
    for cause, found in places.items():
        more = f"; and {len(found) - NAMED_CUTS:,} more" if len(found) > NAMED_CUTS else ""
        progress.say(f"Cut at {cause}: {'; '.join(found[:NAMED_CUTS])}{more}.")
    progress.say(f"Every cut is listed in {path}")
