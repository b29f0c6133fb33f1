"""Dynamics for pose states: each action is one rigid motion, unless a wall blocks it."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.parts import Config, Dynamics, State
from worldclone.models.pitch import PitchControl
from worldclone.models.scene.lookup import sample

CHART_PATH_POINTS = 4096
VISIT_CELLS = 128
PLANAR = 4
"""The numbers of a latent that come before any pitch."""


class MapSpec(Config):
    actions: PositiveInt
    cells: int = Field(ge=2, le=4096)
    reach: PositiveFloat
    """Half the side of the map, in steps."""
    pitch: PitchControl | None = None


class MotionSpec(MapSpec):
    checks: int = Field(1, ge=1, le=16)
    """The points along a step that must be free. With one, only where it ends."""


class Chart(NamedTuple):
    """The discovered map. Rows are y, in steps."""

    free: NDArray[np.bool_]
    origin: tuple[float, float]
    """The corner of cell [0, 0]."""
    cell: float
    visits: NDArray[np.int64]
    """Training positions about each cell."""
    paths: Floats
    """(n, 2) some training episodes, with a row of NaN between them."""


class MapDynamics(Dynamics):
    """The latent is x, y, cos, sin and any pitch. All outside the surveyed area counts as wall.

    A state's `aim` (B, 2) is where its last step would have ended if nothing had been in the way.
    """

    clearance: Tensor
    """(1, cells, cells): the signed distance to the nearest wall, near the walls."""
    visits: Tensor
    paths: Tensor

    def __init__(self, spec: MapSpec) -> None:
        super().__init__(spec)
        self.register_buffer("clearance", torch.zeros(1, spec.cells, spec.cells))
        self.register_buffer("visits", torch.zeros(VISIT_CELLS, VISIT_CELLS, dtype=torch.int32))
        self.register_buffer("paths", torch.full((CHART_PATH_POINTS, 2), torch.nan))

    def start(self, latents: Tensor, actions: Tensor, seed: int) -> State:
        return self._start(latents[..., :PLANAR], actions) | {"latent": latents[:, -1].contiguous()}

    def step(self, state: State, action: Tensor) -> State:
        if self.spec.pitch is None:
            return self._step(state, action)
        planar, pitch = state["latent"].split(PLANAR, 1)
        state = self._step(state | {"latent": planar}, action)
        pitch = self.spec.pitch.step(pitch, action)
        return state | {"latent": torch.cat([state["latent"], pitch], 1)}

    @abstractmethod
    def _start(self, latents: Tensor, actions: Tensor) -> State:
        """As `start`, on the ground."""

    @abstractmethod
    def _step(self, state: State, action: Tensor) -> State:
        """As `step`, on the ground."""

    def chart(self) -> Chart:
        cells, reach = self.spec.cells, self.spec.reach
        cell = 2 * reach / (cells - 1)
        coarse = np.arange(cells) * VISIT_CELLS // cells
        paths = self.paths.cpu().numpy()
        return Chart(
            free=self.clearance[0].cpu().numpy() > 0,
            origin=(-reach - cell / 2, -reach - cell / 2),
            cell=cell,
            visits=self.visits.cpu().numpy()[np.ix_(coarse, coarse)].astype(np.int64),
            paths=paths.copy(),
        )


class MotionDynamics(MapDynamics):
    kind = "motion"
    Spec = MotionSpec

    motions: Tensor
    """(A, 4): ahead, to the left, and the cosine and sine of the turn."""
    shares: Tensor

    def __init__(self, spec: MotionSpec) -> None:
        super().__init__(spec)
        self.register_buffer("motions", torch.zeros(spec.actions, 4))
        shares = torch.arange(1, spec.checks + 1)[:, None, None] / spec.checks
        self.register_buffer("shares", shares, persistent=False)

    def _start(self, latents: Tensor, actions: Tensor) -> State:
        return {"latent": latents[:, -1], "aim": latents[:, -1, :2].contiguous()}

    def _step(self, state: State, action: Tensor) -> State:
        latent = state["latent"]
        move, turn = self.motions.index_select(0, action).split(2, 1)
        position, facing = latent.split(2, 1)
        stride, facing = turned(torch.stack([move, turn]), facing)
        # One Newton step back to unit length, or rounding would add up over thousands of turns.
        facing = facing * (1.5 - 0.5 * (facing * facing).sum(1, keepdim=True))
        points = torch.addcmul(position, self.shares, stride) / self.spec.reach
        free = sample(self.clearance, points)[0].amin(0)[:, None] > 0
        # An agent that the encoder put a hair inside a wall must still be able to turn.
        free |= (move == 0).all(1, keepdim=True)
        aim = position + stride
        return {"latent": torch.where(free, torch.cat([aim, facing], 1), latent), "aim": aim}


def turned(vector: Tensor, facing: Tensor) -> Tensor:
    """(..., B, 2) from the frame of agents that are `facing` (B, 2) to the ground's."""
    leftward = torch.cat([-facing[:, 1:], facing[:, :1]], 1)
    return torch.addcmul(vector[..., :1] * facing, vector[..., 1:], leftward)
