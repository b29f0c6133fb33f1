"""Actions in any usual spelling and alignment → numbers (T,) or vectors (T, K)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import (
    MAX_ACTION_WIDTH,
    Actions,
    as_stored,
    describe_actions,
    spells_numbers,
)
from worldclone.data.errors import InputError
from worldclone.data.importers.take import Take

ALIGNMENTS = ("into", "out")
ALIGNMENT_HELP = (
    "--actions out if action t was taken on seeing frame t, or --actions into if it led to frame t"
)
MAX_NAMES = 256
MAX_WHOLE = 2**53
"""Past this, a float is no longer an exact whole number."""


class AlignmentNeeded(InputError):
    """Only the user knows which frames these actions lie between."""


def between_frames(take: Take, alignment: str | None) -> NDArray[Any]:
    """The T actions that lie between the take's T+1 frames, as (T, K) of the same spelling.

    Actions that have times of their own are all kept.
    """
    raw, frames = take.actions, take.footage.shape[0]
    if not raw.ndim or raw.dtype.kind not in "biufSU" or 0 in raw.shape[1:]:
        raise InputError(
            take.source,
            f"the actions are {raw.dtype} of shape {raw.shape}",
            "Save a number, a name or a vector for each step.",
        )
    if raw.dtype.kind in "SU":
        raw = np.char.lower(np.char.strip(raw.astype(str)))
    rows = raw.reshape(len(raw), np.prod(raw.shape[1:], dtype=int))
    blank = rows == "" if rows.dtype.kind == "U" else ~np.isfinite(rows)
    kept, needed = np.arange(len(rows)), np.ones(len(rows), bool)
    if take.action_times is None:
        kept = kept[_kept(take, frames, blank.all(1), alignment)]
        needed = ~np.isin(np.arange(1, frames), [cut.frame for cut in take.cuts])
    if needed.any():  # a step across a cut is dropped, so whatever stands there must not count
        kept = np.where(needed, kept, kept[needed][0])
    if len(missing := kept[needed & blank.any(1)[kept]]):
        index = missing[0]
        raise InputError(
            take.source,
            f"action {index} (counted from 0) is blank, NaN or infinite",
            "Give every step an action; doing nothing is one too.",
        )
    return rows[kept]


def _kept(take: Take, frames: int, missing: NDArray[np.bool_], alignment: str | None) -> slice:
    if len(missing) == frames - 1:
        return slice(None)
    if len(missing) != frames:
        raise InputError(
            take.source,
            f"there are {frames} frames for {len(missing)} actions",
            "Give one action for each frame, or one for each step between two frames.",
        )
    # A blank first or last entry shows which frame has no action.
    alignment = alignment or take.alignment
    if alignment is None and missing[0] == missing[-1] and frames > 1:
        raise AlignmentNeeded(
            take.source,
            f"there are {frames} frames and {frames} actions, which fit in two ways",
            f"Add {ALIGNMENT_HELP}.",
        )
    into = alignment == "into" if alignment else missing[0]
    return slice(1, None) if into else slice(None, -1)


@dataclass
class Spelling:
    """How a whole source writes its actions. `learn` sees every episode before `read` sees one."""

    given_names: Sequence[str] | None = None
    numbers: bool = True
    """False as soon as one row is neither one-hot nor a whole number."""
    kind: str | None = None
    parts: Sequence[str] = ()
    seen_names: set[str] = field(default_factory=set)

    @property
    def names(self) -> list[str]:
        """The names of actions 0, 1, …; in alphabetical order unless they were given."""
        return list(self.given_names or sorted(self.seen_names))

    def learn(self, take: Take, rows: NDArray[Any]) -> None:
        source, named, width = take.source, rows.dtype.kind == "U", rows.shape[1]
        if width > (1 if named else MAX_ACTION_WIDTH):
            raise InputError(
                source,
                f"each action has {width} parts",
                f"Give one name, or at most {MAX_ACTION_WIDTH} numbers.",
            )
        kind = "names" if named else describe_actions((width,) if width > 1 else ())
        if self.kind not in (None, kind):
            raise InputError(
                source,
                f"its actions are {kind}, and earlier ones {self.kind}",
                "Write the actions of all episodes in one way.",
            )
        if width > 1 and self.parts and take.parts and list(take.parts) != list(self.parts):
            raise InputError(
                source,
                "its actions are {}, and earlier ones {}".format(
                    *map(", ".join, (take.parts, self.parts))
                ),
                "Give all episodes the same columns, or name them with --columns.",
            )
        self.kind, self.parts = kind, self.parts or take.parts
        if named:
            self._learn_names(source, set(rows[:, 0].tolist()))
        elif rows.dtype.kind == "f" and np.abs(rows).max() > np.float64(MAX_WHOLE):
            raise InputError(source, "an action is past 2**53", "Scale the actions down.")
        elif rows.dtype.kind == "u" and rows.max() >= 2**63:
            raise InputError(source, "an action is 2**63 or more", "Use numbers that fit int64.")
        else:
            self.numbers &= not take.continuous and spells_numbers(rows)
            if self.given_names:
                self._check_named(source, rows, len(self.given_names))

    def read(self, rows: NDArray[Any]) -> Actions:
        if rows.dtype.kind == "U":
            numbers = {name: number for number, name in enumerate(self.names)}
            return np.array([numbers[name] for name in rows[:, 0].tolist()], np.int64)
        if not self.numbers:
            return as_stored(rows)
        return as_stored(rows[:, 0] if rows.shape[1] == 1 else rows.argmax(1))

    def _check_named(self, source: object, rows: NDArray[Any], count: int) -> None:
        if not (self.numbers and np.isin(self.read(rows), range(count)).all()):
            raise InputError(
                source,
                f"its actions are not all among the {count} numbers from 0 that --names lists",
                "Name every number up to the highest, or leave --names out.",
            )

    def _learn_names(self, source: object, names: set[str]) -> None:
        self.seen_names |= names
        if unknown := sorted(names - set(self.given_names or names)):
            raise InputError(
                source, f"its action {unknown[0]!r} is not among --names", "Add it, or mend it."
            )
        if len(self.seen_names) > MAX_NAMES:
            raise InputError(
                source,
                f"the actions have more than {MAX_NAMES} different names",
                "Check that the action column holds the actions alone.",
            )
