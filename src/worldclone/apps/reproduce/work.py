"""The stages that are one library call each: recording, training, rollouts and views."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from worldclone.apps.reproduce.experiments import LATENT_METHODS
from worldclone.clone import Clone, load
from worldclone.data.errors import InputError
from worldclone.data.protocol import frame_errors
from worldclone.data.recording import Recording
from worldclone.evaluation.figures import colour, plot
from worldclone.scoring.heldout import HeldOut
from worldclone.scoring.metrics import summarise
from worldclone.scoring.rollouts import BATCH_WINDOWS, roll_out, starts, trivial_scores
from worldclone.survey.errors import NoSurvey
from worldclone.training.engine.loop import Diverged
from worldclone.training.train import train
from worldclone.worlds import PlanarWorld, rebuild_world
from worldclone.worlds.record import record

EPISODES = "episodes"
"""The recording, inside its stage's folder."""
VIEW_PIXELS = 480
SHOWN_WALKS = 3
GPU_BATCH_WINDOWS = 1000


def record_world(
    world: dict[str, Any], episodes: int, steps: int, seed: int, out: Path
) -> dict[str, Any]:
    recording = record(out=out / EPISODES, episodes=episodes, steps=steps, seed=seed, **world)
    return {"episodes": len(recording), "steps": sum(map(len, recording.actions))}


def train_clone(
    out: Path, data: Path, autoencoder: Path | None = None, **options: Any
) -> dict[str, Any]:
    """A method that diverges or finds no map has given its result, and is not tried again."""
    try:
        clone = train(data / EPISODES, out, autoencoder=autoencoder, check=False, **options)
    except InputError as error:
        if not isinstance(error.__cause__, Diverged | NoSurvey):
            raise
        return {"failure": str(error.__cause__)}
    return {"notes": clone.info.notes}


def score_rollouts(
    out: Path, folder: Path, held_out: Path, context: int, horizon: int, windows: int
) -> dict[str, Any]:
    """The rollout MSE of `evaluate`, without its other figures, which take longer."""
    clone = open_clone(folder)
    held = HeldOut(Recording(held_out / EPISODES), [clone.info.size])
    chosen = held.windows(windows, context, horizon, seed=0)
    episodes = np.array([window.episode for window in chosen])
    batch = BATCH_WINDOWS if clone.device.type == "cpu" else GPU_BATCH_WINDOWS
    rollouts = roll_out(
        clone, held, chosen, context, starts(clone, held, chosen, context, 0, batch)
    )
    trivial = trivial_scores(held, chosen, context, frame_errors)["mean_frame"]
    short = f"The data holds only {len(chosen)} of the {windows} windows asked for."
    return summarise(np.array([rollout.errors for rollout in rollouts]), episodes) | {
        "episodes": episodes.tolist(),
        "baselines": {"mean-frame": summarise(trivial, episodes)},
        "notes": [short] if len(chosen) < windows else [],
    }


def open_clone(folder: Path) -> Clone:
    """Latent clones go to the GPU, if there is one. A pose clone's search is mostly CPU work."""
    clone = load(folder, "cpu")
    return clone.to(None) if clone.info.method in LATENT_METHODS else clone


def draw_world(out: Path, data: Path) -> dict[str, Any]:
    """The paper's Figures 2, 12 and 13."""
    recording = Recording(data / EPISODES)
    with world_of(recording) as world:
        above, high = world.top_down(VIEW_PIXELS), world.overview(VIEW_PIXELS)
    Image.fromarray(above).save(out / "map.png")
    Image.fromarray(high).save(out / "high.png")
    with plot(3, 3) as (figure, png):
        figure.set_layout_engine("none")
        axes = figure.add_axes((0, 0, 1, 1))
        axes.imshow(above, extent=world.floor.extent, alpha=0.4)
        for index, episode in enumerate(recording[:SHOWN_WALKS]):
            assert episode.poses is not None
            axes.plot(*episode.poses[:, :2].T, "o-", c=colour(index), lw=1.3, markevery=[0])
        axes.set_axis_off()
    (out / "walks.png").write_bytes(png.getvalue())
    return {"extent": list(world.floor.extent), "step": world.step_length}


@contextmanager
def world_of(recording: Recording) -> Iterator[PlanarWorld]:
    with closing(rebuild_world(recording.source)) as world:
        if not isinstance(world, PlanarWorld):
            raise InputError(
                recording.source["name"], "it has no floor plan", "Choose a world with poses."
            )
        yield world
