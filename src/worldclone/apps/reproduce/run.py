"""`worldclone.reproduce`: plan the stages, run those that are missing, and write the report."""

from contextlib import closing
from time import monotonic
from typing import Any

from joblib import cpu_count

from worldclone import progress
from worldclone.apps.reproduce import store
from worldclone.apps.reproduce.budget import load_budget
from worldclone.apps.reproduce.experiments import EXPERIMENTS, Setup
from worldclone.apps.reproduce.report import write_report
from worldclone.apps.reproduce.runner import duration, run_stages
from worldclone.apps.reproduce.stages import Stage, plan
from worldclone.data.errors import InputError, check_choice, require_whole
from worldclone.data.files import PathLike, user_path
from worldclone.models.devices import choose_device
from worldclone.training.settings import Overrides, load_settings

DEFAULT_MAX_JOBS = 8  # each may hold a gigabyte of frames
REPORT_INTERVAL_S = 600


def reproduce(
    experiment: str = "all",
    out: PathLike = "reproduction",
    *,
    preset: str = "fast",
    config: Overrides = None,
    budget: Overrides = None,
    jobs: int | None = None,
    dry_run: bool = False,
    report: bool = False,
) -> dict[str, Any]:
    """Run the paper's experiments, or those named with commas between, and judge its claims.

    `out` keeps every finished stage, so a second call runs only the rest. `config` replaces
    training settings of the preset, and `budget` its amounts of data and measuring. `jobs` stages
    run at once. `dry_run` only lists them, and `report` only writes up those that are finished.
    Returns the `stages`, and unless it is a dry run, the results of all `experiments`.
    """
    names = experiment.replace(",", " ").split() or [experiment]
    for name in names:
        check_choice("experiment", name, ["all", *EXPERIMENTS])
    if jobs is None:
        jobs = min(cpu_count(), DEFAULT_MAX_JOBS) if choose_device().type == "cpu" else 1
    require_whole("jobs", jobs, 1, 256)
    settings = load_settings(preset, config).model_dump(mode="json")
    setup = Setup(user_path(out).absolute(), preset, load_budget(preset, budget), settings)
    everything = plan(setup, EXPERIMENTS)
    store.check(setup, everything)
    stages = everything if "all" in names else plan(setup, names)

    if dry_run:
        return _outline(setup, stages, jobs)
    if report:
        if not (setup.folder / store.WORKSHOP).is_dir():
            raise InputError(out, "it holds no reproduction", "Run without --report first.")
        return _outline(setup, stages, jobs) | {"experiments": write_report(setup)}
    with store.claim(setup):
        progress.say(_outline(setup, stages, jobs)["forecast"])
        _run(setup, [stage for stage in stages if not setup.path(stage.name).exists()], jobs)
        return _outline(setup, stages, jobs) | {"experiments": write_report(setup)}


def _run(setup: Setup, stages: list[Stage], jobs: int) -> None:
    written = monotonic()
    finished = run_stages(setup, stages, min(jobs, len(stages)))
    try:
        with closing(finished), progress.task("reproducing", sum(s.seconds for s in stages)) as add:
            for stage in finished:
                add(stage.seconds)
                if monotonic() - written > REPORT_INTERVAL_S:
                    write_report(setup)
                    written = monotonic()
    except Exception:
        write_report(setup)
        raise


def _outline(setup: Setup, stages: list[Stage], jobs: int) -> dict[str, Any]:
    timed = bool(setup.budget.pace)
    rows: list[dict[str, Any]] = [
        {
            "name": stage.name,
            "finished": setup.path(stage.name).exists(),
            "expected_seconds": stage.seconds if timed else None,
        }
        for stage in stages
    ]
    left = [stage.seconds for stage, row in zip(stages, rows, strict=True) if not row["finished"]]
    forecast = f"{len(left)} of {len(stages)} stages are left to run"
    if timed and left:
        forecast += (
            f": about {sum(left) / 60:.0f} core-minutes, "
            f"or {duration(max(sum(left) / jobs, *left))} with {jobs} at a time"
        )
    return {"stages": rows, "forecast": f"{forecast}."}
