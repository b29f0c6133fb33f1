"""Growing the renderer's volume, level by level, where the frames show something."""

import torch

from worldclone.models.scene.decoder import rows_of
from worldclone.models.scene.volume import Volume
from worldclone.survey.mapping.walls.geometry import pose_tensor, walls_of
from worldclone.survey.reconstruction import ERROR_ROWS, Reconstruction

SCORING_FRAMES = 4096
SCORING_PIECE = 256
"""In frames. Each piece costs a gradient the size of the whole volume."""


def grow_volume(recon: Reconstruction) -> None:
    """Start the volume, or give it a finer level."""
    scene, volume = walls_of(recon), walls_of(recon).volume
    if volume is None:
        scene.set_volume(Volume.of_fog(scene.shape.volume_cells, scene.shape.room(1)))
        for plane in scene.planes:  # the ceiling has been painting what stands against the sky
            plane.detach().chunk(2, 1)[1].zero_()
        return
    view = scene.view(rows_of(scene.size[0], ERROR_ROWS).to(recon.device))
    scores = volume.voxels.new_zeros(2, len(volume.voxels))
    for poses in pose_tensor(recon, recon.keyframes(SCORING_FRAMES)).split(SCORING_PIECE):
        colour, light, behind = scene.layers(poses, view)
        # A voxel that looks like the ground or the sky behind it is of no use.
        change = (colour - (1 - light) * behind).detach().abs().mean(0)
        near = scene.layers(poses, view, volume.cells // 2 + 1)[0]
        for score, drawn in zip(scores, (colour, near), strict=True):
            # The slope of a pixel's red in a voxel's is the share of the pixel that it fills.
            score += torch.autograd.grad(drawn[0], volume.voxels, change)[0][:, 0]
    scene.set_volume(volume.refined(scores[0], scores[1], scene.shape.room(volume.levels + 1)))
