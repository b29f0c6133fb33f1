"""The camera's height and pitch as parameters, for the voxels' gradient."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from worldclone.models.scene.terrain import Terrain
from worldclone.survey.reconstruction import Reconstruction


def terrain_of(recon: Reconstruction) -> Terrain | None:
    """The frames keep their heights while the map moves, so it is built anew from those."""
    if recon.heights is None:
        return None
    usable = recon.usable()
    return Terrain.through(recon.poses.to_array()[usable, :2], recon.heights[usable])


class Elevation(nn.Module):
    pitches: Tensor

    def __init__(self, recon: Reconstruction) -> None:
        super().__init__()
        self.terrain = terrain_of(recon)
        self.log_scale = nn.Parameter(torch.zeros(()))  # of the pitches
        self.register_buffer("pitches", torch.from_numpy(recon.pitches()).float())
        self.to(recon.device)

    def forward(self, poses: Tensor, frames: Tensor) -> Tensor:
        """The poses (B, 3) of some frames (B,), with their pitch and height if they have any."""
        poses = torch.cat([poses, self.pitches[frames] * self.log_scale.exp()], 1)
        return poses if self.terrain is None else self.terrain(poses)

    @torch.no_grad()
    def applied(self, recon: Reconstruction, shrinking: float) -> Reconstruction:
        """For a map whose lengths are about to be multiplied by `shrinking`."""
        scale = recon.front_end.pitch_scale * self.log_scale.exp().item()
        recon = replace(recon, front_end=recon.front_end._replace(pitch_scale=scale))
        if self.terrain is not None and not recon.known:
            poses = torch.from_numpy(recon.poses.to_array()).to(self.pitches)
            recon.heights = shrinking * self.terrain(poses)[:, -1].cpu().double().numpy()
        return recon
