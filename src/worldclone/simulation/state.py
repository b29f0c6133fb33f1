"""Where some walkers are, and what is known of how they came there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from worldclone.data.episode import Floats
from worldclone.data.errors import InputError
from worldclone.models.parts import State

KEPT = ("confidence", "collided", "histories")
"""What goes with a walker when it is picked or joined."""


@dataclass(frozen=True, eq=False)
class CloneState:
    """Where B walkers are. Stepping never changes a state, so it can be kept and branched."""

    tensors: State
    owner: str
    """Names the weights of the clone that made it. No other clone can take it on."""
    confidence: Floats | None = None
    """(B,) from 0 to 1, that the walker is where the source's would be. None without a map."""
    collided: NDArray[np.bool_] | None = None
    """(B,) whether an obstacle stopped or deflected the last step. None without a map."""
    clips: NDArray[np.int64] | None = None
    """(B,) in a state that comes straight from `candidates`: the clip that each walker fits."""
    histories: NDArray[np.object_] | None = None
    """(B,) each walker's `History`, or None where it has seen no frame of late."""

    @property
    def latent(self) -> Floats:
        """(B, D)."""
        return self.tensors["latent"].cpu().numpy().copy()

    def bare(self) -> "CloneState":
        """With the dynamics' tensors alone, which is quicker to step and branch in a search."""
        return CloneState(self.tensors, self.owner)

    def __len__(self) -> int:
        return len(self.tensors["latent"])

    def __getitem__(self, rows: Any) -> "CloneState":
        """The chosen walkers, by a number, slice, mask or list of numbers (repeats allowed)."""
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        index = torch.as_tensor(chosen)
        kept = {name: x[chosen] for name in KEPT if (x := getattr(self, name)) is not None}
        return CloneState({name: x[index] for name, x in self.tensors.items()}, self.owner, **kept)

    def replacing(self, chosen: NDArray[np.bool_], others: "CloneState") -> "CloneState":
        """With `others`, in their order, in the place of the chosen walkers (B,)."""
        rows = np.where(chosen, len(self) + chosen.cumsum() - 1, np.arange(len(self)))
        return CloneState.join([self, others])[rows]

    @staticmethod
    def join(states: Sequence["CloneState"]) -> "CloneState":
        """The walkers of several states of one clone, one after another."""
        if len(owners := {state.owner for state in states}) != 1:
            raise InputError("states", f"they are of {len(owners)} clones", "Give those of one.")
        joined = {name: torch.cat([s.tensors[name] for s in states]) for name in states[0].tensors}
        parts = {name: [getattr(state, name) for state in states] for name in KEPT}
        if any(state.histories is not None for state in states):
            parts["histories"] = [
                np.full(len(s), None) if s.histories is None else s.histories for s in states
            ]
        kept = {k: np.concatenate(x) for k, x in parts.items() if all(v is not None for v in x)}
        return CloneState(joined, states[0].owner, **kept)
