"""Dynamics for a vehicle on a mapped track. Nothing stops it, so it may leave the track."""

import torch
from pydantic import Field
from torch import Tensor

from worldclone.models.inertia import InertialDynamics, InertialSpec
from worldclone.models.motion import turned
from worldclone.models.parts import State

SIGMAS = (3.0, 3.0, 0.5, 0.5)
"""How far a place's correction reaches: in steps, and in the heading's cosine and sine."""


class TrackSpec(InertialSpec):
    places: int = Field(ge=1, le=1 << 20)


class TrackDynamics(InertialDynamics):
    """Each place adds what steps there had beyond the free step, on average. That holds slopes and
    banking, and the distortion of a map whose strides were not measured."""

    kind = "track"
    Spec = TrackSpec

    places: Tensor
    """(n, 4) latents."""
    corrections: Tensor
    """(n, 3)."""
    counts: Tensor
    """(n,) the steps that began at each."""

    def __init__(self, spec: TrackSpec) -> None:
        super().__init__(spec)
        self.register_buffer("places", torch.zeros(spec.places, 4))
        self.register_buffer("corrections", torch.zeros(spec.places, 3))
        self.register_buffer("counts", torch.ones(spec.places))

    def _outcome(
        self, state: State, free: Tensor, history: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        latent = state["latent"]
        gaps = ((latent[:, None] - self.places) / latent.new_tensor(SIGMAS)).square().sum(2)
        step = free + (self.counts.log() - gaps / 2).softmax(1) @ self.corrections
        position = latent[:, :2] + turned(step[:, :2], latent[:, 2:])
        return position, step[:, 2:], position
