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
        self.errors = torch.full((len(self.keyframes),), torch.nan, device=recon.device)

    def draw(self, frames: int, pixels: int) -> tuple[Tensor, Tensor, Tensor]:
        """→ rows (n,) of `keyframes`, flat pixel numbers (n, m) in each, and colours (n, m, 3)."""
        _, height, width, _ = self.frames.shape
        relative = (self.errors / self.errors.nanmean()).nan_to_num(1).clamp(*FRAME_CHANCES)
        chances, device = relative.double().cumsum(0), relative.device
        chosen = torch.searchsorted(chances, torch.rand(frames, device=device) * chances[-1])
        chosen = chosen.clamp(max=len(chances) - 1)
        row, column = (
            torch.randint(count, (frames, CANDIDATES * pixels), device=device)
            for count in (height, width)
        )
        # Of the four diagonal neighbours, two opposite ones: they differ across any edge.
        side = 1 - 2 * (row + column & 1)
        near = [
            (row + k).clamp(0, height - 1) * width + (column + k * side).clamp(0, width - 1)
            for k in (0, -1, 1)
        ]
        places = torch.stack(near) + self.keyframes[chosen, None] * (height * width)
        own, *others = self.frames.view(-1, 3)[places] / 127.5 - 1
        edges = sum((other - own).abs() for other in others).mean(2)  # type: ignore[union-attr]
        weights = (edges + self.plain) * self.clear[near[0]] + 1e-20
        taken = torch.multinomial(weights, pixels, replacement=True).sort().values
        return chosen, near[0].gather(1, taken), own.gather(1, taken[..., None].expand(-1, -1, 3))

    def note(self, chosen: Tensor, errors: Tensor) -> None:
        """The mean squared errors (n,) that the frames of a draw had."""
        self.errors.scatter_reduce_(0, chosen, errors, "amax", include_self=False)
