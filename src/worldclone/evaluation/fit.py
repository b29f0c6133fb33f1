"""Whether some data can test a clone."""

from collections.abc import Mapping

import numpy as np

from worldclone import progress
from worldclone.clone import Clone
from worldclone.data.episode import describe_actions
from worldclone.data.errors import InputError
from worldclone.data.frames import fit_size
from worldclone.data.gathering import Span, world_changes
from worldclone.data.recording import Recording


def unseen_spans(recording: Recording, clones: Mapping[str, Clone]) -> list[Span]:
    """All that no clone has learned from: whole episodes, and the ends that training held out.

    Training data without such ends is refused, also where `import` has changed either side.
    """
    lengths = np.array([len(actions) for actions in recording.actions])
    indices = progress.track(range(len(recording)), "checking episodes")
    marks = [recording.fingerprint(index) for index in indices]
    firsts = np.zeros(len(recording), int)
    for name, info in ((name, clone.info) for name, clone in clones.items()):
        trained = {*info.episodes, *info.origins}
        seen = [i for i, mark in enumerate(marks) if trained & {mark, *recording.origins(i)}]
        for index in seen:
            firsts[index] = max(firsts[index], info.held_out.get(marks[index], lengths[index] + 1))
        if seen and (firsts[seen] > lengths[seen]).all():
            copy = "" if marks[seen[0]] in info.episodes else "another copy of "
            recorded = "policy" in recording.source
            raise InputError(
                recording.path,
                f"{name} was trained on {copy}episode {seen[0]} of it",
                "Evaluate on other episodes"
                + (": record the same map with another --seed." if recorded else " of this world."),
            )
    return [(int(i), int(firsts[i]), int(lengths[i])) for i in np.flatnonzero(firsts <= lengths)]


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
    given, learned = (s.get("action_parts", []) for s in (recording.source, clone.info.source))
    if given != learned and sorted(given) == sorted(learned):
        raise InputError(
            recording.path,
            f"its actions are {', '.join(given)}, and those of {name} are {', '.join(learned)}",
            "Import it with --columns in that order.",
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
    if changes := world_changes(clone.info.source, recording.source):
        return f"The data may show another world than {name} learned: {changes}."
    return None
