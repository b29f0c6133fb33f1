"""The result of a method."""

from dataclasses import dataclass, field
from typing import Any

from worldclone.models.parts import Codec, Dynamics
from worldclone.training.data.sampler import Trajectory


@dataclass(frozen=True)
class Representation:
    """What a method finds, and all that dynamics learn from."""

    codec: Codec
    trajectories: list[Trajectory]
    """float32 latents (T+1, D) and action indices (T,), for each episode."""
    dynamics: str
    """The dynamics that suit these latents best."""
    notes: dict[str, Any] = field(default_factory=dict)
    motion: Dynamics | None = None
    """The dynamics `motion`, if the method had to train them to check itself."""
