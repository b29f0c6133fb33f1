"""Whether some data can test a clone."""

from collections.abc import Mapping

import numpy as np

from worldclone import progress
from worldclone.clone import Clone
from worldclone.data.episode import describe_actions
from worldclone.data.errors import InputError, describe_changes
from worldclone.data.frames import fit_size
from worldclone.data.recording import Recording

WORLD_KEYS = ("name", "map_seed", "map", "step", "turn", "physics", "box", "digest", "image_key")
"""What `record` notes in a source that changes the frames which an action leads to."""


def check_unseen(recording: Recording, clones: Mapping[str, Clone]) -> None:
    """Refuse training episodes, also where `import` has shifted, resized or cut either side."""
    trained = {
        mark: (name, clone)
        for name, clone in clones.items()
        for mark in (*clone.info.episodes, *clone.info.origins)
    }
    for index in progress.track(range(len(recording)), "checking episodes"):
        if shared := trained.keys() & recording.lineage(index):
            name, clone = trained[min(shared)]
            same = recording.fingerprint(index) in clone.info.episodes
            recorded = "policy" in recording.source
            raise InputError(
                recording.path,
                f"{name} was trained on {'' if same else 'another copy of '}episode {index} of it",
                "Evaluate on other episodes"
                + (": record the same map with another --seed." if recorded else " of this world."),
            )


def check_fit(recording: Recording, name: str, clone: Clone) -> None:
    """Refuse data whose frames or actions this clone cannot take."""
    size = clone.info.size
    if fit_size(recording.size, max(size)) != size or max(recording.size) < max(size):
        raise InputError(
            recording.path,
            "its frames are {}×{}, and those of {} are {}×{}".format(*recording.size, name, *size),
            "Give frames of the clone's size, or larger ones of the same aspect.",
        )
    if recording.action_shape != clone.info.action_shape:
        own, other = map(describe_actions, (recording.action_shape, clone.info.action_shape))
        raise InputError(
            recording.path,
            f"its actions are {own}, and those of {name} are {other}",
            "Give episodes of the world that the clone learned.",
        )
    names = clone.info.action_names
    for number, called in enumerate(recording.action_names):
        if called in names and names.index(called) != number:
            raise InputError(
                recording.path,
                f"its action {called!r} is number {number}, and {names.index(called)} for {name}",
                f"Import it with --names, or record it with --moves, as {','.join(names)!r}.",
            )
    taken = np.concatenate(recording.actions)
    if not recording.action_shape and len(unknown := taken[~np.isin(taken, clone.info.actions)]):
        raise InputError(
            recording.path,
            f"it has action {unknown.min()}, and {name} knows only {clone.info.actions}",
            "Give episodes of the world that the clone learned, with the same action numbers.",
        )


def other_world(recording: Recording, name: str, clone: Clone) -> str | None:
    """A warning, if `record` made both this data and the clone's, but with other settings."""
    then, now = (
        {key: source.get(key) for key in WORLD_KEYS}
        for source in (clone.info.source, recording.source)
    )
    if then["name"] and now["name"] and (changes := describe_changes(then, now)):
        return f"The data may show another world than {name} learned: {changes}."
    return None
