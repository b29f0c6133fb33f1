"""One round of training the voxels, and through them the camera and the rigid segments."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from worldclone import progress
from worldclone.models.scene.voxels.field import Field
from worldclone.models.scene.voxels.grid import DENSITY
from worldclone.models.scene.voxels.optimisers import VoxelOptimiser, optimiser_for
from worldclone.models.scene.voxels.pinhole import Pinhole, pixel_centres
from worldclone.models.scene.voxels.reference import Loss
from worldclone.survey.mapping.segment_poses import SegmentPoses, fit_starts
from worldclone.survey.motion.rigid import RigidMotionModel
from worldclone.survey.reconstruction import Reconstruction
from worldclone.training.engine.checkpoints import current_checkpoints
from worldclone.training.engine.loop import LOG_STEPS
from worldclone.training.pose.voxels.elevation import Elevation
from worldclone.training.pose.voxels.rays import PixelSampler
from worldclone.training.pose.voxels.settings import VoxelTraining

FRAMES = 256
"""In a step."""
STEP_RAYS = (4096, 65536)
VOXELS_PER_RAY = 64
"""A step has a ray for every so many voxels, within `STEP_RAYS`."""
PROBE_SIDE = 16
"""Of the pictures that find out which cells are seen."""
PROBE_SHARE = 0.4
"""Their rays, as a share of the round's."""
RATES = {
    "offset": 0.02,
    "log_tan": 4e-3,
    "horizon": 2e-3,
    "distortion": 5e-4,
    "angles": 3e-3,
    "segments": 0.05,
    "shared": 0.015,
    "zoom": 0.05,
    "log_scale": 4e-3,
    "relief": 0.01,
    "swell": 0.02,
}
"""Adam's, in the first round. Lengths are in steps."""
EPSILONS = np.array([0.02, 0.02, 0.02, 0.012], np.float32)
"""AdaGrad's. They are about a plain surface's gradients, which would else be blown up to noise."""
TIED_FROM = 3
"""The round from which motions that cannot be told apart are tied."""


def train_round(
    recon: Reconstruction,
    field: Field,
    camera: Pinhole,
    settings: VoxelTraining,
    index: int,
    last: bool,
    depth: float,
) -> tuple[Reconstruction, Field, np.ndarray]:
    """Also returns the depths (C, 2) from which the cells are seen. `depth` is the usual one."""
    device, name = recon.device, f"voxels {index + 1}/{settings.rounds}"
    optimiser, sampler = optimiser_for(field, device), PixelSampler(recon, settings.plain)
    frames = torch.from_numpy(recon.frames_in(recon.keyframes())).to(device)
    fixed = torch.from_numpy(recon.poses.to_array()).float().to(device)
    movable = recon.rigid and not recon.known
    corrections = _corrections(recon, depth, index >= TIED_FROM) if movable else None
    named = [*camera.named_parameters(), *(corrections.named_parameters() if corrections else ())]
    elevation = Elevation(recon)
    named += [] if recon.known else elevation.named_parameters()
    rates = [RATES[key.rpartition(".")[2]] * settings.pose_fading**index for key, _ in named]
    adam = torch.optim.Adam([{"params": [value]} for _, value in named], betas=(0.9, 0.99))

    pixels = int(np.clip(len(field.voxels) // VOXELS_PER_RAY, *STEP_RAYS)) // FRAMES
    steps = -(-settings.rays_in(index) // (FRAMES * pixels))
    damping = (1e-3 if last else settings.damping) * field.levels[0].cell
    loss = Loss(settings.robust, settings.compactness, damping)
    voxel_rates = np.array([*[settings.colour_rate] * 3, settings.density_rate / DENSITY], "f4")
    height, width = recon.cache.frames.shape[1:3]
    down, across, errors = pixel_centres(height, device), pixel_centres(width, device), []
    for step in progress.track(range(steps), name):
        chosen, places, targets = sampler.draw(FRAMES, pixels)
        poses = corrections(frames[chosen]) if corrections else fixed[frames[chosen]]
        rays = camera.rays(
            elevation(poses, frames[chosen]),
            camera.directions(down[places // width], across[places % width]),
        )
        factor = (settings.final_ratio ** (1 + last)) ** (step / steps)
        found = optimiser.step(
            *rays, targets.view(-1, 3), loss, voxel_rates * np.float32(factor), EPSILONS
        )
        adam.zero_grad()
        torch.autograd.backward(rays, [found.origins, found.directions])
        # Poses wait for the voxels to take shape, and come to rest before the round ends.
        for group, rate in zip(adam.param_groups, rates, strict=True):
            group["lr"] = rate * min(10 * step / steps, 1 - step / steps)
        adam.step()
        sampler.note(chosen, found.errors.view(FRAMES, pixels).mean(1))
        errors.append(found.errors.mean())
        if len(errors) == LOG_STEPS or step + 1 == steps:
            mean = torch.stack(errors).mean().item()
            current_checkpoints().log(stage=name, step=step + 1, loss=mean)
            errors.clear()

    with torch.no_grad():
        poses = elevation(corrections(frames) if corrections else fixed[frames], frames)
        depths = _seen_depths(optimiser, camera, poses, settings, settings.rays_in(index))
    recon = elevation.applied(recon, 1 / corrections.scale() if corrections else 1)
    if corrections is None:
        return recon, optimiser.field(), depths
    (starts, motions), shrinking = corrections.result(), 1 / corrections.scale()
    moved = starts.take(recon.odometry.segment).compose(recon.odometry.dead_reckon(motions))
    camera.offset.detach().mul_(shrinking)
    recon = replace(recon, motion=RigidMotionModel(motions), poses=moved)
    return recon, optimiser.field().scaled(shrinking), depths * shrinking


def _corrections(recon: Reconstruction, depth: float, tie: bool) -> SegmentPoses:
    odometry, motions = recon.odometry, recon.motion.steady()
    starts = fit_starts(odometry, odometry.dead_reckon(motions), recon.poses, depth)
    return SegmentPoses(odometry, starts, motions, depth, tie).to(recon.device)


def _seen_depths(
    optimiser: VoxelOptimiser, camera: Pinhole, poses: Tensor, settings: VoxelTraining, rays: int
) -> np.ndarray:
    """From the visited places, in every direction: a clone may look where no recording did."""
    device = poses.device
    depths = poses.new_tensor([torch.inf, 0]).repeat(len(optimiser.grid.corners), 1)
    centres = pixel_centres(PROBE_SIDE, device)
    for _ in range(1 + round(PROBE_SHARE * rays / FRAMES / PROBE_SIDE**2)):
        views = poses[torch.randint(len(poses), (FRAMES,), device=device)]
        views[::2, 2] = 2 * torch.pi * torch.rand(FRAMES // 2, device=device)
        down, across = (2 * torch.rand(2, FRAMES, 1, 1, device=device) - 1) / PROBE_SIDE
        directions = camera.directions(centres[:, None] + down, centres + across).flatten(1, 2)
        optimiser.note_depths(*camera.rays(views, directions), settings.visible, depths)
    return depths.cpu().numpy()
