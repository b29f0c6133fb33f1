"""The commands that compare clones with the truth."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import worldclone
from worldclone.cli import output
from worldclone.cli.options import DATA_HELP, Clones, Context, Device, Json


def demo(
    out: Annotated[Path, Option(help="A new folder, or an earlier demo's.")] = Path("demo"),
) -> None:
    """Record a village, clone it and compare the two, in ten minutes on two cores."""
    output.show_results(worldclone.demo(out), out)
    output.show_command("Walk through it", ["worldclone", "play", out / "survey"])


def evaluate(
    clones: Clones,
    data: Annotated[Path, Option(help=f"{DATA_HELP} Of training data, the held-out part.")],
    out: Annotated[Path | None, Option(help="A folder for report.html and results.json.")] = None,
    context: Context = 15,
    horizon: Annotated[int, Option(help="Steps predicted in each window.")] = 48,
    windows: Annotated[int, Option(help="Rollouts for the rollout MSE.")] = 200,
    long_rollouts: Annotated[int, Option(help="Episodes for the faithful horizon, or 0.")] = 32,
    probe_frames: Annotated[int, Option(help="Frames for the probe, or 0.")] = 20_000,
    train_data: Annotated[
        list[Path] | None, Option(help="What to replay.", show_default="where `train` found it")
    ] = None,
    replay_frames: Annotated[int, Option(help="Frames that replay searches, or 0.")] = 200_000,
    seed: Annotated[int, Option(help="Fixes the windows, the probe and any noise.")] = 0,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Measure clones on the same held-out episodes."""
    results = worldclone.evaluate(
        clones,
        data,
        out=out,
        context=context,
        horizon=horizon,
        windows=windows,
        long_rollouts=long_rollouts,
        probe_frames=probe_frames,
        train_data=train_data,
        replay_frames=replay_frames,
        seed=seed,
        device=device,
    )
    if as_json:
        output.show_json(results)
    else:
        output.show_results(results, out)


def rollout(
    clones: Clones,
    data: Annotated[Path, Option(help=DATA_HELP)],
    out: Annotated[Path, Option(help="A new .gif or .mp4 file, or .png for a film strip.")],
    episode: Annotated[int, Option(help="Which episode, from 0.")] = 0,
    start: Annotated[int, Option(help="The first frame of the context.")] = 0,
    context: Context = 15,
    steps: Annotated[
        int | None, Option(help="Steps to predict.", show_default="200, or what is left")
    ] = None,
    fps: Annotated[int, Option(help="Frames a second.")] = 10,
    seed: Annotated[int, Option(help="Fixes the noise of diffusion dynamics.")] = 0,
    device: Device = None,
) -> None:
    """Film clones beside the truth, as they follow an episode's actions."""
    path = worldclone.rollout(
        clones,
        data,
        out,
        episode=episode,
        start=start,
        context=context,
        steps=steps,
        fps=fps,
        seed=seed,
        device=device,
    )
    output.console.print(f"Wrote {path}")


def reproduce(
    experiment: Annotated[
        str,
        Argument(
            help="all, or with commas between: bottleneck, fidelity, long, probes, clusters, "
            "control, regularisers, projection, pairs, latent-size, worlds."
        ),
    ] = "all",
    out: Annotated[Path, Option(help="A new folder, or one to resume.")] = Path("reproduction"),
    preset: Annotated[str, Option(help="tiny, demo, fast, full or paper.")] = "fast",
    config: Annotated[Path | None, Option(help="A TOML file of training settings.")] = None,
    budget: Annotated[Path | None, Option(help="A TOML file of worlds, episodes, seeds.")] = None,
    jobs: Annotated[int | None, Option(help="Stages at a time.", show_default="the cores")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the stages.")] = False,
    report: Annotated[bool, Option("--report", help="Only write up what is finished.")] = False,
) -> None:
    """Run the GRWM paper's experiments, and say which of its claims hold."""
    outcome = worldclone.reproduce(
        experiment,
        out,
        preset=preset,
        config=config,
        budget=budget,
        jobs=jobs,
        dry_run=dry_run,
        report=report,
    )
    output.show_reproduction(outcome, out)
