"""The command that trains a clone."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import worldclone
from worldclone.cli import output
from worldclone.cli.options import DATA_HELP, Device


def train(
    data: Annotated[list[Path], Argument(metavar="DATA...", help=f"{DATA_HELP} Or several.")],
    out: Annotated[Path, Argument(help="A folder for clone.safetensors.")],
    method: Annotated[str, Option(help="auto, survey, grwm, vae or oracle.")] = "auto",
    dynamics: Annotated[
        str | None, Option(help="direct, df, sd, vd or motion.", show_default="the method's best")
    ] = None,
    preset: Annotated[str, Option(help="tiny, demo, fast, full or paper.")] = "fast",
    size: Annotated[int | None, Option(help="The longer side of the clone's frames.")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same clone on a CPU.")] = 0,
    config: Annotated[Path | None, Option(help="A TOML file that overrides the preset.")] = None,
    autoencoder: Annotated[
        Path | None, Option(help="A vae or grwm clone to build on: only dynamics are trained.")
    ] = None,
    holdout: Annotated[
        float | None,
        Option(help="The share of the steps that grade it.", show_default="0.1, up to 3,072 steps"),
    ] = None,
    step_length: Annotated[
        float | None, Option(metavar="METRES", help="Of a step forward. Poses are then metres.")
    ] = None,
    fit_poses: Annotated[
        bool, Option("--fit-poses", help="Give the clone the axes of the recording's poses.")
    ] = False,
    check: Annotated[bool, Option(help="Check the data first; shifted actions stop it.")] = True,
    tensorboard: Annotated[bool, Option(help="Also write the log for TensorBoard.")] = False,
    device: Device = None,
) -> None:
    """Learn a clone from frames and actions. The same command continues a stopped run."""
    clone = worldclone.train(
        data,
        out,
        method=method,
        dynamics=dynamics,
        preset=preset,
        size=size,
        seed=seed,
        config=config,
        autoencoder=autoencoder,
        holdout=holdout,
        step_length=step_length,
        fit_poses=fit_poses,
        check=check,
        tensorboard=tensorboard,
        device=device,
    )
    if os.environ.get("RANK", "0") == "0":  # under torchrun, one process speaks for all
        output.console.print(f"Saved {clone} in {out}")
        output.show_grade(clone.info.notes)
