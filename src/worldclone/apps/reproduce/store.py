"""The folder of a reproduction. A stage appears there in one rename, so it is never half-made."""

import json
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

from worldclone.apps.reproduce.experiments import Setup
from worldclone.apps.reproduce.stages import Stage
from worldclone.data.errors import InputError, describe_changes
from worldclone.data.files import atomic, make_folder, reading, refuse_existing
from worldclone.data.locks import exclusive

WORKSHOP = ".reproduce"
"""Marks the folder as ours, and holds the stages that are running."""
RECORD, LOG = "stage.json", "log.txt"


def read_record(setup: Setup, stage_name: str) -> dict[str, Any] | None:
    """A finished stage's `settings`, `seconds` and `result`."""
    path = setup.path(stage_name) / RECORD
    if not path.parent.exists():
        return None
    try:
        with reading(path, "record of a stage"):
            record = json.loads(path.read_text("utf-8"))
            return {key: record[key] for key in ("settings", "seconds", "result")}
    except InputError as error:
        raise InputError(path, error.cause, "Remove its folder, to run the stage again.") from error


def check(setup: Setup, stages: Iterable[Stage]) -> None:
    """Refuse a folder of other things, or one whose finished stages had other settings."""
    if not (setup.folder / WORKSHOP).is_dir():
        refuse_existing(setup.folder)
    for stage in stages:
        record = read_record(setup, stage.name)
        if record and (named := describe_changes(record["settings"], stage.settings)):
            raise InputError(
                setup.path(stage.name),
                f"it was made with other settings: {named}",
                "Give the same settings or another --out, or remove what should be made anew.",
            )


@contextmanager
def claim(setup: Setup) -> Iterator[None]:
    """Keep other runs out, and clear away the unfinished stages that cannot be continued."""
    make_folder(setup.folder / WORKSHOP)
    with exclusive(setup.folder):
        for scratch in (setup.folder / WORKSHOP).glob("*.partial"):
            shutil.rmtree(scratch)
        yield


def perform(setup: Setup, stage: Stage) -> dict[str, Any]:
    """Run one stage, with its progress in a log. A stage whose input failed fails alike."""
    name = stage.name.replace("/", ".") + (".kept" if stage.resumes else ".partial")
    scratch = setup.folder / WORKSHOP / name
    out, start = scratch / "out", time.monotonic()
    make_folder(out)
    earlier = [
        record["result"] for need in stage.needs if (record := read_record(setup, need.name))
    ]
    with (scratch / LOG).open("a", buffering=1, encoding="utf-8") as log, redirect_stderr(log):
        failures = [result for result in earlier if "failure" in result]
        inputs = [setup.path(need.name) for need in stage.needs]
        result = failures[0] if failures else stage.work(out, *inputs)
    record = {"settings": stage.settings, "seconds": time.monotonic() - start, "result": result}
    with atomic(scratch / RECORD) as file:
        file.write_text(json.dumps(record, indent=1), "utf-8")
    for name in (RECORD, LOG):
        (scratch / name).replace(out / name)
    make_folder(setup.path(stage.name).parent)
    out.rename(setup.path(stage.name))
    shutil.rmtree(scratch)
    return record
