"""Dynamics for an agent that gathers speed, coasts and slides along walls."""

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from worldclone.models.inertia import HISTORY, InertialDynamics, InertialSpec, unturned
from worldclone.models.motion import turned
from worldclone.models.parts import State
from worldclone.models.scene.lookup import sample

TOUCH = 0.15
"""Within about this many steps of a wall, the contact network has a say."""
SHIFT_CELL = 1.0
"""In steps."""
CONTACT_INPUTS = 16
CONTACT_UNITS = (0.2, 0.2, 0.05)
"""The usual size of its corrections: ahead and to the left in steps, and the turn in radians."""


class MomentumSpec(InertialSpec):
    reach: float = Field(gt=0, le=2048)
    substeps: int = Field(default=3, ge=1, le=16)
    """A step is taken in this many parts, so that it cannot pass through a thin wall."""
    width: PositiveInt = 96


class MomentumDynamics(InertialDynamics):
    """A wall takes away the part of a step that runs into it, and a network adds what else a
    contact does: friction, a bounce, a twist."""

    kind = "momentum"
    Spec = MomentumSpec

    probes: Tensor
    units: Tensor

    def __init__(self, spec: MomentumSpec) -> None:
        super().__init__(spec)
        # What training adds to the clearance: everywhere, and from place to place.
        cells = int(2 * spec.reach / SHIFT_CELL) + 2
        self.shift = nn.Parameter(torch.zeros(1))
        self.shifts = nn.Parameter(torch.zeros(1, cells, cells))
        self.contact = nn.Sequential(
            nn.Linear(CONTACT_INPUTS + HISTORY * (spec.actions + 1), spec.width),
            nn.SiLU(),
            nn.Linear(spec.width, spec.width),
            nn.SiLU(),
            last := nn.Linear(spec.width, 3),
        )
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        around = torch.tensor([[1.0, 0], [0, 1], [-1, 0], [0, -1]])[:, None]
        self.register_buffer("probes", around / (spec.cells - 1), persistent=False)
        self.register_buffer("units", torch.tensor(CONTACT_UNITS), persistent=False)

    def _outcome(
        self, state: State, free: Tensor, history: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        (start, facing), kinds = state["latent"].split(2, 1), self.spec.actions + 1
        part = turned(free[:, :2], facing) / self.spec.substeps
        position, nearest, walls = start, [], []
        for _ in range(self.spec.substeps):
            position, distance, normal = self._keep_out(position + part)
            nearest.append(distance)
            walls.append(torch.cat([distance / TOUCH, unturned(normal, facing)], 1))
        slid = unturned(position - start, facing)
        lost = slid - free[:, :2]
        seen = [free, state["velocity"], slid, 3 * lost, walls[0], walls[-1]]
        taken = history[..., None] == torch.arange(kinds, device=free.device)
        touch = torch.sigmoid(4 - 4 * torch.cat(nearest, 1).amin(1, keepdim=True) / TOUCH)
        extra = touch * self.units * self.contact(torch.cat([*seen, taken.flatten(1).float()], 1))
        position, _, _ = self._keep_out(position + turned(extra[:, :2], facing), TOUCH)
        return position, free[:, 2:] + extra[:, 2:], start + self.spec.substeps * part

    def _keep_out(self, position: Tensor, give: float = 0.0) -> tuple[Tensor, Tensor, Tensor]:
        """(B, 2) → the nearest place at most `give` inside a wall, the distance (B, 1) that
        `position` had from the wall, and the wall's normal (B, 2)."""
        points = position / self.spec.reach + self.probes
        values = (sample(self.clearance, points) + sample(self.shifts, points))[0].T + self.shift
        cell = 2 * self.spec.reach / (self.spec.cells - 1)
        slope = (values[:, :2] - values[:, 2:]) / cell
        normal = slope * (slope.square().sum(1, keepdim=True) + 0.01).rsqrt()
        distance = values.mean(1, keepdim=True)
        return position + normal * (-give - distance).relu(), distance, normal
