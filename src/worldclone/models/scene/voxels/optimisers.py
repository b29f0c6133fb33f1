"""Training the voxels on rays, by AdaGrad that forgets slowly and leaves untouched voxels alone."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldclone.models.scene.compiled import Values
from worldclone.models.scene.threads import in_threads
from worldclone.models.scene.voxels import gradients, marching
from worldclone.models.scene.voxels.field import Field
from worldclone.models.scene.voxels.marching import WAVEFRONT, Wavefront
from worldclone.models.scene.voxels.reference import FORGETTING, Loss, TensorGrid

WAVEFRONTS = 4
"""In one update on a CPU: the voxels that they touch are still in its caches."""


class RayGradients(NamedTuple):
    errors: Tensor
    """(n,) squared, before the update."""
    origins: Tensor
    directions: Tensor


class VoxelOptimiser(ABC):
    """Rays are (n, 3), and what is given for each of a voxel's four numbers is (4,)."""

    def __init__(self, field: Field, device: torch.device) -> None:
        self.levels, self.grid = field.levels, field.grid
        self.voxels = torch.from_numpy(field.floats()).to(device)

    @abstractmethod
    def step(
        self,
        origins: Tensor,
        directions: Tensor,
        targets: Tensor,
        loss: Loss,
        rates: Values,
        epsilons: Values,
    ) -> RayGradients:
        """One update, from rays and the colours that they should have."""

    @abstractmethod
    def note_depths(
        self, origins: Tensor, directions: Tensor, least: float, depths: Tensor
    ) -> None:
        """As `marching.note_depths`."""

    def field(self) -> Field:
        return Field.of_floats(self.levels, self.voxels.detach().cpu().numpy())


def optimiser_for(field: Field, device: torch.device) -> VoxelOptimiser:
    return (CpuOptimiser if device.type == "cpu" else TensorOptimiser)(field, device)


class CpuOptimiser(VoxelOptimiser):
    """Its result does not depend on the number of threads."""

    def __init__(self, field: Field, device: torch.device) -> None:
        super().__init__(field, device)
        self.values = self.voxels.numpy()
        self.sums, self.squares = (np.zeros(self.values.shape, np.float32) for _ in range(2))
        self.waves = [Wavefront.for_grid(self.grid) for _ in range(WAVEFRONTS)]

    def step(
        self,
        origins: Tensor,
        directions: Tensor,
        targets: Tensor,
        loss: Loss,
        rates: Values,
        epsilons: Values,
    ) -> RayGradients:
        rays = [x.detach().contiguous().numpy() for x in (origins, directions, targets)]
        out, steps = np.empty((len(origins), 7), np.float32), np.tile([rates, epsilons**2], 2)

        def backpropagate(wave: Wavefront, first: int) -> None:
            own = slice(first, first + WAVEFRONT)
            given = (part[own] for part in rays)
            gradients.backpropagate(self.grid, self.values, wave, *given, loss, out[own])

        def update(level: int, waves: list[Wavefront]) -> None:
            for wave in waves:
                gradients.scatter(self.grid, self.sums, wave, level)
            for wave in waves:
                state = self.values, self.sums, self.squares
                gradients.update(self.grid, *state, wave, level, *steps)

        for first in range(0, len(out), WAVEFRONTS * WAVEFRONT):
            jobs = list(zip(self.waves, range(first, len(out), WAVEFRONT), strict=False))
            in_threads(backpropagate, jobs)
            in_threads(update, [(k, self.waves[: len(jobs)]) for k in range(len(self.levels))])
        found = torch.from_numpy(out)
        return RayGradients(found[:, 0], found[:, 1:4], found[:, 4:])

    def note_depths(
        self, origins: Tensor, directions: Tensor, least: float, depths: Tensor
    ) -> None:
        rays = (x.contiguous().numpy() for x in (origins, directions))
        marching.note_depths(self.grid, self.values, self.waves[0], *rays, least, depths.numpy())


class TensorOptimiser(VoxelOptimiser):
    def __init__(self, field: Field, device: torch.device) -> None:
        super().__init__(field, device)
        self.tables, self.squares = TensorGrid(self.grid, device), torch.zeros_like(self.voxels)

    def step(
        self,
        origins: Tensor,
        directions: Tensor,
        targets: Tensor,
        loss: Loss,
        rates: Values,
        epsilons: Values,
    ) -> RayGradients:
        voxels = self.voxels.detach().requires_grad_()
        rays = [x.detach().requires_grad_() for x in (origins, directions)]
        samples = self.tables.march(voxels, rays[0], rays[1], loss.damping)
        gradient, *by_ray = torch.autograd.grad(
            self.tables.loss(samples, targets, loss), [voxels, *rays]
        )
        rate, epsilon = torch.from_numpy(np.stack([rates, epsilons**2])).to(voxels.device)
        square = gradient.square()
        self.squares.addcmul_(self.squares, square > 0, value=-FORGETTING).add_(square)
        self.voxels.addcdiv_(gradient.mul_(-rate), (self.squares + epsilon).sqrt_()).clamp_(-1, 1)
        return RayGradients((samples.colours.detach() - targets).square().mean(1), *by_ray)

    def note_depths(
        self, origins: Tensor, directions: Tensor, least: float, depths: Tensor
    ) -> None:
        samples = self.tables.march(self.voxels, origins, directions)
        ray, column = ((samples.weights > least) & (samples.cells >= 0)).nonzero().unbind(1)
        cells, seen = samples.cells[ray, column].long(), self.tables.depths[column]
        depths[:, 0].scatter_reduce_(0, cells, seen, "amin")
        depths[:, 1].scatter_reduce_(0, cells, seen, "amax")
