"""The legs' starts and the actions' motions as parameters, for the decoder's gradient to move."""

import numpy as np
import torch
from torch import Tensor, nn

from worldclone.data.episode import Floats
from worldclone.survey.calibration import main_action
from worldclone.survey.walks import Poses, Walks

SAME = np.array([4e-3, 4e-3, 2e-4])
"""Motions closer than this (steps ahead, steps aside, radians) cannot be told apart."""
NUDGE = 1e-7


class Adjustment(nn.Module):
    """Poses as a linear function of small corrections.

    Every correction is scaled so that a unit of it moves the views by about one step, and no two
    do the same thing. One learning rate then suits them all, although an error in the turn adds
    up along a leg and an error in its start does not.
    """

    base: Tensor
    leg: Tensor
    by_leg: Tensor
    by_motion: Tensor

    def __init__(
        self, walks: Walks, starts: Poses, motions: Poses, depth: float, tie: bool
    ) -> None:
        """`depth` is the usual distance to what is in view. With `tie`, motions that cannot be
        told from zero or from each other are made so, which stops them drifting apart."""
        super().__init__()
        self.walks = walks
        table, self.freedom = _freedom(walks, motions, tie)
        self.motions = Poses.of(table)
        # Tying must not move the middle of a leg, which is what the frames have fixed.
        seen = starts.at(walks.leg).then(walks.reckon(motions))
        self.starts = starts = fit_starts(walks, walks.reckon(self.motions), seen, depth)
        poses = starts.at(walks.leg).then(walks.reckon(self.motions))

        arm = poses.position - walks.leg_mean(poses.position)[walks.leg]
        radius = np.sqrt(walks.leg_mean(np.abs(arm) ** 2) + depth**2)[walks.leg]
        swing = np.column_stack([-arm.imag, arm.real, np.ones(len(arm))]) / radius[:, None]
        metric = np.array([1, 1, depth])
        effects = np.zeros((len(walks), 3, len(self.freedom)), np.float32)
        for k, direction in enumerate(self.freedom):
            moved = starts.at(walks.leg).then(walks.reckon(Poses.of(table + NUDGE * direction)))
            shift = moved.position - poses.position
            effect = (
                np.column_stack([shift.real, shift.imag, moved.heading - poses.heading]) / NUDGE
            )
            effect[:, :2] -= walks.leg_mean(effect[:, :2])[walks.leg]
            turn = walks.leg_mean((effect * swing) @ metric**2)[walks.leg]
            effects[..., k] = effect - swing * turn[:, None]
        scaled = (effects[:: 1 + len(walks) // 20_000] * metric[:, None]).reshape(-1, k + 1)
        sizes, axes = np.linalg.eigh(3 * scaled.T @ scaled / len(scaled))
        self.whitening = axes / np.sqrt(sizes.clip(min=0) + 1)

        self.depth = depth
        self.legs = nn.Parameter(torch.zeros(len(walks.starts), 3))
        self.shared = nn.Parameter(torch.zeros(len(self.freedom)))
        self.register_buffer("leg", torch.from_numpy(walks.leg), persistent=False)
        by_motion = effects @ self.whitening.astype(np.float32)
        for name, values in (("base", poses.table()), ("by_leg", swing), ("by_motion", by_motion)):
            self.register_buffer(name, torch.from_numpy(values).float(), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        """Frame numbers (B,) → poses (B, 3)."""
        own = self.legs.index_select(0, self.leg[frames])
        shift = nn.functional.pad(own[:, :2], (0, 1)) + self.by_leg[frames] * own[:, 2:]
        return self.base[frames] + shift + self.by_motion[frames] @ self.shared

    @torch.no_grad()
    def result(self) -> tuple[Poses, Poses]:
        """The corrected starts and motions."""
        amounts = self.whitening @ self.shared.cpu().numpy().astype(np.float64)
        motions = Poses.of(self.motions.table() + np.tensordot(amounts, self.freedom, 1))
        poses = Poses.of(self(torch.arange(len(self.walks), device=self.leg.device)).cpu().numpy())
        return fit_starts(self.walks, self.walks.reckon(motions), poses, self.depth), motions


def fit_starts(walks: Walks, local: Poses, poses: Poses, depth: float) -> Poses:
    """(L,) the starts that carry each leg's `local` poses closest to `poses`."""
    own, other = walks.leg_mean(local.position), walks.leg_mean(poses.position)
    turns = np.exp(1j * (poses.heading - local.heading))
    products = poses.position * local.position.conj() + depth**2 * turns
    heading = np.angle(walks.leg_mean(products) - other * own.conj())
    return Poses(other - np.exp(1j * heading) * own, heading)


def _freedom(walks: Walks, motions: Poses, tie: bool) -> tuple[Floats, Floats]:
    """The motions (A, 3), and the directions (K, A, 3) in which they may change."""
    table = motions.table()
    # The main step is the unit of length. A turn on the spot defines the walker's position.
    fixed = np.zeros(table.shape, bool)
    fixed[main_action(walks, motions), :2] = True
    fixed[(motions.position == 0) & (walks.refusal_rates() < 0.01), :2] = True
    fixed[walks.refusal_rates() == 1] = True
    if tie:
        fixed |= np.abs(table) < SAME
        table[np.abs(table) < SAME] = 0
    directions, done = [], np.zeros(table.shape, bool)
    same_unit = np.array([0, 0, 1])
    for index in sorted(np.ndindex(table.shape), key=lambda index: not fixed[index]):
        if done[index]:
            continue
        group = np.zeros(table.shape, bool)
        if tie:
            alike = np.abs(np.abs(table) - abs(table[index])) < SAME
            group = alike & (same_unit == same_unit[index[1]]) & ~done & ~fixed
        group[index] = True
        signs = np.where(table < 0, -1.0, 1.0) * group
        size = abs(table[index]) if fixed[index] else np.abs(table[group]).mean()
        table[group] = (signs * size)[group]
        done |= group
        if not fixed[index]:
            directions.append(signs)
    return table, np.array(directions)
