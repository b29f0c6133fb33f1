"""Choosing the pixels to train on. Most of a room is plain, and nearly all the error lies on edges
and in close-ups, so those are chosen more often."""

import torch
from torch import Tensor

from worldclone.survey.reconstruction import Reconstruction

CANDIDATES = 4
"""Pixels that are looked at for each that is taken."""
FRAME_CHANCES = (0.4, 8.0)
"""The bounds on how much more often than others a badly drawn frame is taken."""


class PixelSampler:
    def __init__(self, recon: Reconstruction, plain: float) -> None:
        """A pixel is taken in proportion to `plain` plus its difference from its neighbours."""
        self.frames, self.plain = recon.cache.frames, plain
        self.clear = recon.clear_pixels().flatten()
        self.keyframes = recon.keyframes().to(recon.device)
        self.channels = torch.arange(3, device=recon.device)
        height, width = self.frames.shape[1:3]
        row, column = torch.cartesian_prod(torch.arange(height), torch.arange(width)).T
        # Each pixel and two opposite ones of its diagonal neighbours: they differ across any edge.
        side, k = 1 - 2 * (row + column & 1), torch.tensor([[0], [-1], [1]])
        near = (row + k).clamp(0, height - 1) * width + (column + k * side).clamp(0, width - 1)
        self.near = 3 * near.to(recon.device)
        self.errors = torch.full((len(self.keyframes),), torch.nan, device=recon.device)

    def draw(self, frames: int, pixels: int) -> tuple[Tensor, Tensor, Tensor]:
        """→ rows (n,) of `keyframes`, flat pixel numbers (n, m) in each, and colours (n, m, 3)."""
        _, height, width, _ = self.frames.shape
        relative = (self.errors / self.errors.nanmean()).nan_to_num(1).clamp(*FRAME_CHANCES)
        chances, device = relative.double().cumsum(0), relative.device
        chosen = torch.searchsorted(chances, torch.rand(frames, device=device) * chances[-1])
        chosen = chosen.clamp(max=len(chances) - 1)
        firsts = self.keyframes[chosen, None] * (3 * height * width)
        places = torch.randint(height * width, (frames, CANDIDATES * pixels), device=device)
        # One channel stands for all three.
        channel = firsts + torch.randint(3, firsts.shape, device=device)
        own, *others = (self.frames.take(channel + x.take(places)).float() for x in self.near)
        edges = ((others[0] - own).abs_() + (others[1] - own).abs_()) / 127.5
        totals = ((edges + self.plain) * self.clear.take(places)).cumsum(1)
        shares = (torch.arange(pixels, device=device) + torch.rand_like(totals[:, :1])) / pixels
        places = places.gather(1, torch.searchsorted(totals, shares * totals[:, -1:]))
        colours = self.frames.take((firsts + 3 * places)[..., None] + self.channels)
        return chosen, places, colours / 127.5 - 1

    def note(self, chosen: Tensor, errors: Tensor) -> None:
        """The mean squared errors (n,) that the frames of a draw had."""
        self.errors.scatter_reduce_(0, chosen, errors, "amax", include_self=False)
