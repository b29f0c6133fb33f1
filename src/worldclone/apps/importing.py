"""Frames and actions in another layout → a Recording."""

from collections.abc import Sequence
from pathlib import Path

from worldclone import progress
from worldclone.data.episode import MAX_SIDE_PIXELS
from worldclone.data.errors import InputError, Unwritable, check_choice, require_whole
from worldclone.data.files import PathLike, user_path
from worldclone.data.importers.actions import ALIGNMENTS
from worldclone.data.importers.digests import digests
from worldclone.data.importers.formats import FORMATS, recognise, unrecognised
from worldclone.data.importers.plan import Plan, Request, make_plan
from worldclone.data.recording import Recording
from worldclone.data.writer import open_writer

MAX_SHIFT_STEPS = 100
NAMED_SKIPS = 10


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
) -> Recording:
    """Convert `source` into a recording in `out` (docs/importing.md). A second call continues it.

    `actions` is "into" or "out", for sources with as many actions as frames. `names` gives the
    names of actions 0, 1, …. `size` is the frames' new longer side. With `shift`, action t is
    taken to lead from frame t + shift.
    """
    path, folder = user_path(source), user_path(out)
    if format is not None:
        check_choice("format", format, FORMATS)
    if actions is not None:
        check_choice("actions", actions, ALIGNMENTS)
    if size is not None:
        require_whole("size", size, 1, MAX_SIDE_PIXELS)
    require_whole("shift", shift, -MAX_SHIFT_STEPS, MAX_SHIFT_STEPS)
    _check_paths(path, folder)
    format = format or recognise(path)
    if format is None:
        raise unrecognised(path)
    if format == "recording":
        names = names or Recording(path).action_names
    request = Request(path, format, actions, camera, _names(names), size, int(shift))

    with open_writer(folder, progress.say) as writer:
        with progress.task(f"Checking {path} ({format})", None) as advance:
            plan = make_plan(request, advance)
            files = digests(path, format, advance)
        kept = writer.begin(plan.describe(), {"size": plan.size, **files}, plan.count)
        try:
            writer.finish(progress.track(plan.episodes(kept), "Importing", plan.count - kept))
        except InputError as error:
            # Once it is mended, the source is another, from which this start could not go on.
            if not kept and not isinstance(error, Unwritable):
                writer.discard()
            raise
    _tell(plan)
    return Recording(folder)


def _check_paths(source: Path, out: Path) -> None:
    if not source.exists():
        raise InputError(source, "there is no such file or folder", "Check the path.")
    if out.resolve().is_relative_to(source.resolve()):
        raise InputError(out, "it lies inside the source", "Choose a folder outside it.")


def _names(names: str | Sequence[str] | None) -> list[str] | None:
    if not names:
        return None
    listed = names.split(",") if isinstance(names, str) else names
    cleaned = [" ".join(name.lower().split()) for name in listed]
    if "" in cleaned or len(set(cleaned)) < len(cleaned):
        raise InputError("names", f"{names!r} has a blank or repeated name", "List each name once.")
    return cleaned


def _tell(plan: Plan) -> None:
    for source, reason in plan.skipped[:NAMED_SKIPS]:
        progress.say(f"Skipped {source}: {reason}.")
    if len(plan.skipped) > NAMED_SKIPS:
        progress.say(f"Skipped {len(plan.skipped) - NAMED_SKIPS:,} more.")
    for remark in sorted(plan.remarks):
        progress.say(remark)
    if len(plan.layouts) > 1:
        progress.say(f"The episodes show {len(plan.layouts):,} maps, and a clone learns only one.")
