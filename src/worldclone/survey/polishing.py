"""Moving a rigid walk until the decoder's pictures along it match its frames."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.scene.decoder import SceneDecoder, View
from worldclone.survey.walks import Indices, Poses

SIMPLEX = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 2
PROBE = 0.2
"""How much a probe should change the picture, as a share of the squared error."""
LONGEST_MOVE = 4.0
"""In probes."""
UPDATES = 2
PIECE = 64


class Guesses(NamedTuple):
    """K candidates for the start of a walk."""

    table: Floats
    """(K, 3) as x, y, heading."""
    probes: Floats
    """(K, 3, 3): rows are the changes over which slopes are taken, the least felt first."""
    errors: Floats

    def at(self, index: Indices) -> "Guesses":
        return Guesses(*(part[index] for part in self))

    def beside(self, other: "Guesses") -> "Guesses":
        return Guesses(*map(np.concatenate, zip(self, other, strict=True)))


def normal_equations(gaps: Tensor, slopes: Tensor, doubt: Tensor) -> tuple[Floats, Floats]:
    """gaps (K, frames, n), slopes (K, 3, frames·n) → information (K, 3, 3) and pull (K, 3).

    A frame counts for less if it is drawn badly, and by its `doubt` (K, frames, 1): close to a
    wall the picture changes too fast for its slopes to hold.
    """
    squares = gaps.square()
    scale = squares.mean(2, keepdim=True) + doubt + squares / 3 + 1e-7
    weighted = slopes / scale.flatten(1)[:, None]
    pull = -(weighted @ gaps.flatten(1)[..., None])[..., 0]
    return (weighted @ slopes.mT).cpu().double().numpy(), pull.cpu().double().numpy()


class Comparison:
    """Frames (n, H, W, 3) at `local` poses, seen in the view's rows through `blur` pixels."""

    def __init__(
        self, scene: SceneDecoder, view: View, frames: Tensor, local: Poses, blur: int, floor: float
    ) -> None:
        """`floor` is an error too small to tell poses apart."""
        self.scene, self.view, self.local, self.floor = scene, view, local, floor
        self.pool = (1 + blur // 3, max(1, blur))
        self.target = frames[:, view.rows].permute(0, 3, 1, 2) / 127.5 - 1

    def errors(self, starts: Floats) -> Floats:
        """(K, 3) → (K,)."""
        return self._misfit(self._gaps(starts))

    def polish(self, guesses: Guesses) -> Guesses:
        """Robust Gauss–Newton on all guesses at once."""
        table, probes, _ = guesses
        # Four pictures about a pose give both its gap and its slopes.
        around = self._gaps(table[:, None] + SIMPLEX @ probes)
        gap = around.mean(1)
        slopes = torch.from_numpy(SIMPLEX.T).to(around) @ around.flatten(2)
        doubt = slopes.unflatten(2, gap.shape[1:]).square().mean((1, 3))[..., None]
        for _ in range(UPDATES):
            normal, pull = normal_equations(gap, slopes, doubt)
            normal += (1e-4 * np.trace(normal, axis1=1, axis2=2) + 1e-9)[:, None, None] * np.eye(3)
            move = np.linalg.solve(normal, pull[..., None]).mT
            move /= (np.linalg.norm(move, axis=2, keepdims=True) / LONGEST_MOVE).clip(min=1)
            table = table + (move @ probes)[:, 0]
            # Broyden's update: the move just made shows the true slope along it.
            before, gap, made = gap, self._gaps(table), torch.from_numpy(move).to(gap)
            surprise = (gap - before).flatten(1)[:, None] - made @ slopes
            slopes = slopes + made.mT * surprise / (made.square().sum(2, keepdim=True) + 0.1)
        # Stepping aside while turning back hardly changes the picture, and a short probe that way
        # would measure only noise. So each next probe is sized to change the picture alike.
        strengths, axes = np.linalg.eigh(normal / slopes.shape[2])
        probes = np.sqrt(PROBE / strengths).clip(0.15, 3)[..., None] * (axes.mT @ probes)
        return Guesses(table, probes, self._misfit(gap))

    def _gaps(self, starts: Floats) -> Tensor:
        """(..., 3) → drawn less true, (..., frames, values)."""
        table = Poses.of(starts[..., None, :]).then(self.local).table()
        poses = torch.from_numpy(table.reshape(-1, 3)).to(self.target)
        drawn = [self.scene(part, self.view).permute(2, 0, 1, 3) for part in poses.split(PIECE)]
        gaps = (torch.cat(drawn).unflatten(0, (-1, len(self.target))) - self.target).flatten(0, 2)
        if self.pool != (1, 1):
            gaps = F.avg_pool2d(gaps, self.pool, ceil_mode=True)
        return gaps.reshape(*table.shape[:-1], -1)

    def _misfit(self, gaps: Tensor) -> Floats:
        """(K, frames, values) → (K,): a mean squared error that one bad frame does not rule."""
        return (gaps.square().mean(2) + self.floor).log().mean(1).exp().cpu().numpy()
