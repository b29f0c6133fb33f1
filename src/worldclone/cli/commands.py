"""Each command passes its options to the library call of its name, which imports what it needs."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

import worldclone
from worldclone.cli import facts, output

app = Typer(
    help=worldclone.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

DATA_HELP = "A recording, or a folder with one .npz file for each episode."
Clones = Annotated[list[Path], Argument(metavar="CLONE...", help="Clone files, or their folders.")]
OneClone = Annotated[Path, Argument(help="A clone's file, or its folder.")]
MaxSteps = Annotated[int, Option(help="The most actions on the way to a goal.")]
Trust = Annotated[
    bool, Option("--trust", help="Start a gym: or minecraft: world that the clone's file names.")
]
Context = Annotated[int, Option(help="True frames that a clone sees before it is on its own.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of text.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"worldclone {version('worldclone')}")
        raise Exit


@app.callback()
def _options(
    _: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Holds the options that come before a command."""


@app.command()
def demo(
    out: Annotated[Path, Option(help="A new folder, or an earlier demo's.")] = Path("demo"),
) -> None:
    """Record a maze, train three methods and compare them, in ten minutes on two cores."""
    output.show_results(worldclone.demo(out), out)
    output.show_command("Walk through it", ["worldclone", "play", out / "survey", out / "grwm"])


@app.command()
def record(
    world: Annotated[
        str,
        Argument(
            help="maze3, maze9, village, memory-maze-3, memory-maze-9, miniworld-maze-s3, "
            "miniworld-three-rooms, doom-my-way-home, minecraft:PATH, gym:ID, or a text file "
            "that draws a maze."
        ),
    ],
    out: Annotated[Path, Argument(help="A new or empty folder.")],
    episodes: Annotated[int, Option(help="How many walks.")] = 400,
    steps: Annotated[int, Option(help="Actions in each walk.")] = 250,
    size: Annotated[int, Option(help="A frame's side in pixels.")] = 64,
    seed: Annotated[int, Option(help="Fixes the walks. Use another for held-out data.")] = 0,
    map_seed: Annotated[int, Option(help="Fixes the map.")] = 0,
    policy: Annotated[str, Option(help="explore, or random.")] = "explore",
    step: Annotated[float | None, Option(help="A step's length, in the poses' unit.")] = None,
    turn: Annotated[float | None, Option(help="A turn's angle in degrees.")] = None,
    moves: Annotated[
        str | None, Option(help="The actions in order, such as forward,left,right.")
    ] = None,
    physics: Annotated[
        bool, Option("--physics", help="Use Memory Maze's physics instead of fixed steps.")
    ] = False,
    box: Annotated[
        str | None, Option(help="For minecraft:PATH, two opposite corners as X,Z,X,Z.")
    ] = None,
    image_key: Annotated[
        str | None, Option(help="For gym:ID, which of several pictures to record.")
    ] = None,
    reseed: Annotated[
        bool, Option("--reseed", help="For gym:ID, reset each episode with a seed of its own.")
    ] = False,
) -> None:
    """Walk through a world, and save the frames, actions and poses."""
    recording = worldclone.record(
        world,
        out,
        episodes=episodes,
        steps=steps,
        size=size,
        seed=seed,
        map_seed=map_seed,
        policy=policy,
        step=step,
        turn=turn,
        moves=moves,
        physics=physics,
        box=box,
        image_key=image_key,
        reseed=reseed,
    )
    output.console.print(f"Recorded {len(recording)} episodes in {recording.path}")


@app.command("import")
def import_data(
    source: Annotated[Path, Argument(help="A folder or file. It is only read.")],
    out: Annotated[Path, Argument(help="A new or empty folder.")],
    format: Annotated[
        str | None,
        Option(
            help="npz, folders, minari, memory-maze, dreamer-v2, dreamer-v3, stable-worldmodel, "
            "lerobot, grwm-maze, grwm-minecraft or recording.",
            show_default="recognised",
        ),
    ] = None,
    actions: Annotated[
        str | None,
        Option(
            help="With as many actions as frames: out if action t was taken on seeing frame t, "
            "into if it led to frame t."
        ),
    ] = None,
    camera: Annotated[str | None, Option(help="Which frames, where there are several.")] = None,
    names: Annotated[
        str | None, Option(help="The names of actions 0, 1, …, such as forward,left,right.")
    ] = None,
    size: Annotated[int | None, Option(help="Resize the frames to this longer side.")] = None,
    shift: Annotated[int, Option(help="Pair each action with frames so many steps later.")] = 0,
) -> None:
    """Make a recording of videos, pictures, arrays or another project's dataset."""
    recording = worldclone.import_data(
        source,
        out,
        format=format,
        actions=actions,
        camera=camera,
        names=names,
        size=size,
        shift=shift,
    )
    output.show_import(recording)


@app.command()
def train(
    data: Annotated[Path, Argument(help=DATA_HELP)],
    out: Annotated[Path, Argument(help="A folder for clone.safetensors.")],
    method: Annotated[str, Option(help="auto, survey, grwm, vae or oracle.")] = "auto",
    dynamics: Annotated[
        str | None, Option(help="direct, df, sd, vd or motion.", show_default="the method's best")
    ] = None,
    preset: Annotated[str, Option(help="tiny, demo or fast.")] = "fast",
    size: Annotated[int | None, Option(help="The longer side of the clone's frames.")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same clone on a CPU.")] = 0,
    config: Annotated[Path | None, Option(help="A TOML file that overrides the preset.")] = None,
    autoencoder: Annotated[
        Path | None, Option(help="A vae or grwm clone to build on: only dynamics are trained.")
    ] = None,
    check: Annotated[bool, Option(help="Check the data first; shifted actions stop it.")] = True,
) -> None:
    """Learn a clone from frames and actions."""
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
        check=check,
    )
    output.console.print(f"Saved {clone} in {out}")


@app.command()
def evaluate(
    clones: Clones,
    data: Annotated[Path, Option(help=f"{DATA_HELP} No clone may have trained on it.")],
    out: Annotated[Path | None, Option(help="A folder for report.html and results.json.")] = None,
    context: Context = 15,
    horizon: Annotated[int, Option(help="Steps predicted in each window.")] = 48,
    windows: Annotated[int, Option(help="Rollouts for the rollout MSE.")] = 200,
    long_rollouts: Annotated[int, Option(help="Episodes for the faithful horizon, or 0.")] = 32,
    probe_frames: Annotated[int, Option(help="Frames for the probe, or 0.")] = 20_000,
    seed: Annotated[int, Option(help="Fixes the windows, the probe and any noise.")] = 0,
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
        seed=seed,
    )
    if as_json:
        output.show_json(results)
    else:
        output.show_results(results, out)


@app.command()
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
    )
    output.console.print(f"Wrote {path}")


@app.command()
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


@app.command()
def play(
    clones: Clones,
    port: Annotated[int, Option(help="On 127.0.0.1.", show_default="any free one")] = 0,
    world: Annotated[bool, Option(help="Run the real world beside the clones.")] = True,
    trust: Trust = False,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    seed: Annotated[int, Option(help="Fixes the starting places.")] = 0,
) -> None:
    """Walk through clones in the browser, beside the real world."""
    worldclone.play(clones, port=port, world=world, trust=trust, browser=browser, seed=seed)


@app.command()
def plan(
    clone: OneClone,
    start: Annotated[Path, Option(help="A picture, or an .npz episode that ends at the start.")],
    goal: Annotated[Path, Option(help="A picture, or an .npz episode that ends at the goal.")],
    max_steps: MaxSteps = 200,
    out: Annotated[Path | None, Option(help="A new .gif file for the expected walk.")] = None,
    seed: Annotated[int, Option(help="Fixes the noise of diffusion dynamics.")] = 0,
    as_json: Json = False,
) -> None:
    """Find the actions that lead from one view to another."""
    found = worldclone.plan(clone, start, goal, max_steps=max_steps, out=out, seed=seed)
    (output.show_json if as_json else output.show_plan)(found)


@app.command()
def navigate(
    clone: OneClone,
    trials: Annotated[int, Option(help="How many pairs of a start and a goal.")] = 100,
    replan: Annotated[int, Option(help="Plan anew after so many steps; 0 for never.")] = 0,
    goal_frames: Annotated[int, Option(help="Show each goal as a walk that ends there.")] = 1,
    max_steps: MaxSteps = 200,
    seed: Annotated[int, Option(help="Fixes the starts and the goals.")] = 0,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Plan to random goal pictures in the clone, and walk the plans in the real world."""
    results = worldclone.navigate(
        clone,
        trials=trials,
        replan=replan,
        goal_frames=goal_frames,
        max_steps=max_steps,
        seed=seed,
        trust=trust,
    )
    (output.show_json if as_json else output.show_trials)(results)


@app.command()
def export(
    clone: OneClone,
    out: Annotated[Path, Argument(help="A new or empty folder.")],
    starts: Annotated[int, Option(help="How many start states to include.")] = 64,
    seed: Annotated[int, Option(help="Fixes the start states.")] = 0,
) -> None:
    """Write a clone as ONNX graphs, which run without PyTorch."""
    difference = worldclone.export(clone, out, starts=starts, seed=seed)[
        "max_difference_grey_levels"
    ]
    output.console.print(f"Wrote {out}. Greatest difference from PyTorch: {difference} of 255.")


@app.command()
def inspect(
    path: Annotated[Path, Argument(help="A recording, a folder of episodes, or a clone.")],
    sheet: Annotated[Path | None, Option(help="A new .png file for a contact sheet.")] = None,
    as_json: Json = False,
) -> None:
    """Say what data holds and whether it can teach a clone, or how a clone was made."""
    (output.show_json if as_json else facts.show)(worldclone.inspect(path, sheet=sheet))
