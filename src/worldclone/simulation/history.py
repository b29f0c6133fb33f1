"""A walker's last few steps, kept while real frames come in."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Actions, Floats, Frames
from worldclone.data.protocol import CONTEXT

Histories = NDArray[np.object_]
"""(B,) a `History` or None for each walker. An array of objects is picked and joined as a whole."""


class Moment(NamedTuple):
    latent: Floats
    action: Any
    """The index or the vector that led here. The first moment's is never read."""
    frame: Frames | None = None
    """The real one, if it was seen."""


class History(NamedTuple):
    moments: tuple[Moment, ...]
    """At most `CONTEXT`, the present last."""
    doubted: int = 0
    """The frames seen since the pose became doubtful, or 0."""

    def seeing(self, frame: Frames, latent: Floats) -> "History":
        """With this as the present."""
        now = self.moments[-1]._replace(frame=frame, latent=latent)
        return self._replace(moments=(*self.moments[:-1], now))

    def seen_in_a_row(self) -> int:
        """How many of the last moments have frames."""
        unseen = (k for k, moment in enumerate(reversed(self.moments)) if moment.frame is None)
        return next(unseen, len(self.moments))

    def actions(self, moments: int) -> list[Any]:
        """Those between the last so many moments."""
        return [moment.action for moment in self.moments[-moments:][1:]]


def as_histories(histories: list[History | None]) -> Histories:
    return np.fromiter(histories, object, len(histories))


def begun(
    latents: Floats, actions: Actions, frames: Frames, doubted: NDArray[np.bool_]
) -> Histories:
    """From clips (B, C, D), (B, C-1), (B, C, H, W, 3)."""
    last = slice(-CONTEXT, None)
    walks = zip(latents[:, last].copy(), actions, frames[:, last].copy(), doubted, strict=True)
    return as_histories(
        [
            History(
                tuple(map(Moment, own, [None, *taken[last]][-len(own) :], seen)), len(own) * unsure
            )
            for own, taken, seen, unsure in walks
        ]
    )


def advanced(histories: Histories, latents: Floats, actions: Actions) -> Histories | None:
    """After steps (B, N, D), (B, N) without frames. A history ends with the last of its frames."""
    if latents.shape[1] >= CONTEXT:
        return None
    following: list[History | None] = []
    for history, own, taken in zip(histories, latents.copy(), actions.copy(), strict=True):
        moments = (*history.moments, *map(Moment, own, taken))[-CONTEXT:] if history else ()
        seen = any(moment.frame is not None for moment in moments)
        following.append(History(moments, history.doubted) if seen else None)
    return as_histories(following) if any(following) else None
