"""What an action does to the picture: first guesses at its turn, and at the camera."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import rankdata
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import Indices

PAIRS = 192
"""Of consecutive frames, for each action."""
USUAL_TAN_HALF_FOV = 0.75
"""tan(half the horizontal field of view), until it is measured."""
LARGEST_TURN = np.radians(60)


class ImageMotion:
    """Warps thumbnails (N, 3, s, s) by a guessed motion and sees how well they meet the next."""

    def __init__(self, small: Tensor, odometry: Odometry) -> None:
        self.small, self.odometry = small, odometry

    def turns(self) -> Floats:
        """(A,) right in sign and roughly in ratio. A sideways step passes for a turn here."""
        grid = np.linspace(-1, 1, 81) * LARGEST_TURN
        turns = np.zeros(self.odometry.action_count)
        for action in range(len(turns)):
            if len(steps := self._sample(action)):
                errors = [
                    self.errors(steps, turn, USUAL_TAN_HALF_FOV).log().mean() for turn in grid
                ]
                turns[action] = grid[np.argmin(errors)]
        return turns

    def tan_half_fov(self, action: int, turn: float) -> float:
        """tan(half the horizontal field of view), from an action whose turn is known."""
        grid, steps = np.geomspace(0.25, 2.5, 48), self._sample(action)
        return float(grid[np.argmin([self.errors(steps, turn, s).log().mean() for s in grid])])

    def bearing(self, action: int, turn: float, tan_half_fov: float) -> float:
        """The direction of an action's displacement, from the camera's axis to the left."""
        grid, steps = np.radians(np.arange(-180, 180, 10)), self._sample(action)
        scores = []
        for bearing in grid:
            # Each pair has a depth of its own, so each takes the stride that suits it best.
            strides = np.geomspace(0.02, 0.6, 8) * np.exp(1j * bearing)
            errors = torch.stack([self.errors(steps, turn, tan_half_fov, s) for s in strides])
            scores.append(errors.amin(0).log().mean())
        return float(grid[np.argmin(scores)])

    def surprises(self, turns: Floats, tan_half_fov: float) -> Floats:
        """(N,) the share of an action's steps whose turn explains the picture at least as well."""
        shares = np.zeros(len(self.odometry))
        for action in np.flatnonzero(self.odometry.uses):
            steps = np.flatnonzero((self.odometry.actions == action) & self.odometry.moved)
            parts = np.array_split(steps, 1 + len(steps) // PAIRS)
            errors = torch.cat([self.errors(part, turns[action], tan_half_fov) for part in parts])
            shares[steps] = rankdata(errors.numpy(), "max") / len(steps)
        return shares

    def errors(
        self, steps: Indices, turn: float, tan_half_fov: float, stride: complex = 0
    ) -> Tensor:
        """(n,) for the frames `steps`, were the scene a wall at depth 1 from the earlier frame."""
        side = self.small.shape[-1]
        ticks = (np.arange(side) + 0.5) / side * 2 - 1
        rays = (1 - 1j * tan_half_fov * ticks) * np.exp(1j * turn)
        depths = (1 - stride.real) / rays.real.clip(min=1e-3)
        x, y = np.broadcast_arrays(
            -(stride + depths * rays).imag / tan_half_fov, np.outer(ticks, depths)
        )
        grid = torch.from_numpy(np.stack([x, y], -1)).float()
        shared = (grid.abs().amax(-1) < 1).float()
        if shared.mean() < 0.15:
            return torch.full((len(steps),), torch.inf)
        before, after = (self.small[steps - k].float().view(1, -1, side, side) for k in (1, 0))
        warped = F.grid_sample(before, grid[None], padding_mode="border", align_corners=False)
        squares = (warped - after).square().view(len(steps), 3, -1).mean(1)
        return squares @ shared.flatten() / shared.sum() + 1  # no error is below a grey level

    def _sample(self, action: int) -> Indices:
        steps = np.flatnonzero((self.odometry.actions == action) & self.odometry.moved)
        return steps[:: -(-len(steps) // PAIRS) or 1]
