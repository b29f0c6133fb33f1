"""`worldclone plan`: two pictures in, actions out."""

from os import PathLike as OsPath
from typing import Any

import numpy as np

from worldclone.apps.planning.planner import MAX_STEPS, Planner
from worldclone.apps.real import as_clone
from worldclone.apps.video import write_gif
from worldclone.clone import Clone
from worldclone.data.episode import Episode, Frames
from worldclone.data.errors import InputError, require_whole
from worldclone.data.files import PathLike, atomic, refuse_existing, user_path
from worldclone.data.frames import fit_size, resize
from worldclone.data.importers.media import read_picture
from worldclone.data.plain import describe_plain

FILM_FPS = 10

Seen = Episode | Frames | PathLike
"""A frame or a walk; or a picture file, or a plain episode's .npz."""


def plan(
    clone: Clone | PathLike,
    start: Seen,
    goal: Seen,
    *,
    max_steps: int = MAX_STEPS,
    out: PathLike | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """The actions that lead from the last frame of `start` to that of `goal`, as JSON values.

    `out` is a new .gif file for the walk that the clone expects, beside the goal.
    """
    require_whole("seed", seed, 0)
    film = None if out is None else user_path(out)
    if film is not None:
        if film.suffix.lower() != ".gif":
            raise InputError(film, "its ending names no known format", "Use .gif.")
        refuse_existing(film)
    clone = as_clone(clone)
    start, goal = _read(start, clone), _read(goal, clone)
    planner = Planner(clone, goal, seed)
    found = planner.plan(start, max_steps)
    if film is not None:
        latents, _ = clone.run(found.start, found.actions[None])
        frames = clone.decode(np.concatenate([found.start.latent, latents[0]]))
        moments = enumerate(np.stack([frame, planner.picture]) for frame in frames)
        with atomic(film) as scratch:
            write_gif(scratch, ["plan", "goal"], moments, FILM_FPS)
    names = dict(enumerate(() if clone.info.action_shape else clone.info.action_names))
    actions = found.actions.tolist()
    return {
        "actions": actions,
        "names": [names.get(action, str(action)) if names else str(action) for action in actions],
        "goal_mse": found.error,
        "confidence": {
            name: state.confidence[0].item()
            for name, state in (("start", found.start), ("goal", planner.places))
            if state.confidence is not None
        },
    }


def _read(seen: Seen, clone: Clone) -> Episode | Frames:
    if not isinstance(seen, str | OsPath):
        return seen
    path, size = user_path(seen), clone.info.size
    read = (
        describe_plain(path).read() if path.suffix.lower() == ".npz" else read_picture(path, path)
    )
    height, width = (read.frames if isinstance(read, Episode) else read).shape[-3:-1]
    if fit_size((height, width), max(size)) != size:
        raise InputError(
            path,
            f"its frames are {height}×{width}, and the clone's {size[0]}×{size[1]}",
            "Give frames of the same aspect.",
        )
    return read if isinstance(read, Episode) else resize(read, size)
