"""Teaching the monocular depth network what plane-sweep stereo finds where the agent moved."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.monocular_depth import DEPTH_SIDE, PLANES, MonocularDepth, nearness
from worldclone.models.scene.compiled import Values
from worldclone.survey.two_view.pixels import Optics
from worldclone.survey.two_view.sweep import Neighbourhoods, cost_volumes
from worldclone.training.engine.loop import Schedule, fit

FRAMES = 48
"""In a step."""
PIECE_FRAMES = 256
SHARPNESS = 2.0
"""A depth is less likely by this many times its cost."""


def train_depth(
    network: MonocularDepth,
    pictures: NDArray[np.uint8],
    pitches: Floats,
    lens: Optics,
    near: Neighbourhoods,
    usual: float,
    schedule: Schedule,
) -> None:
    """`usual` is the usual inverse depth, in the unit of the motions."""
    planes, found = torch.arange(PLANES, dtype=torch.float32), []
    for first in range(0, len(near.sources), PIECE_FRAMES):
        piece = near.take(slice(first, first + PIECE_FRAMES))
        costs = cost_volumes(
            pictures, pitches, lens, piece, usual * nearness(planes).double().numpy()
        )
        chances = (-SHARPNESS * (costs - costs.amin(1, keepdim=True))).clamp(min=-30).softmax(1)
        mean, square = (torch.einsum("ndhw,d->nhw", chances, planes**k) for k in (1, 2))
        found.append(torch.stack([mean, 1 / (square - mean**2 + 1)], 1))
    device = network.out.weight.device
    targets, shown = (
        torch.cat(found).to(device),
        torch.from_numpy(pictures[near.sources]).to(device),
    )

    def loss_at(_: int) -> Tensor:
        chosen = torch.randint(len(shown), (FRAMES,)).to(device)
        mean, weights = targets[chosen].unbind(1)
        return (((network(shown[chosen]) - mean).square() + 0.1).sqrt() * weights).mean()

    fit("depth", network, loss_at, schedule)


@torch.no_grad()
def predict_nearness(network: MonocularDepth, pictures: NDArray[np.uint8], usual: float) -> Values:
    """(N, DEPTH_SIDE, DEPTH_SIDE) inverse depths."""
    found, device = torch.empty(len(pictures), DEPTH_SIDE, DEPTH_SIDE), network.out.weight.device
    pieces = (each.split(PIECE_FRAMES) for each in (found, torch.from_numpy(pictures)))
    for out, part in zip(*pieces, strict=True):
        out.copy_(usual * nearness(network(part.to(device)).clamp(0, PLANES)))
    return found.numpy()
