"""Mending a draft's segments by what the renderer draws along them."""

import numpy as np
import torch
from scipy import ndimage

from worldclone.survey.errors import require_registered
from worldclone.survey.geometry.se2 import Indices
from worldclone.survey.mapping.reconstruction import PIECE_FRAMES, Reconstruction
from worldclone.survey.optim.pose_graph import solve_pose_graph
from worldclone.survey.photometric.align import STENCIL, normal_equations

POSE_GRAPH_FRAMES = 24_000
POSE_GRAPH_ROWS = 8
DELTA_RADIANS = 0.012
"""The change over which slopes are taken. Positions change by as much, seen from the walls."""
REGIONS = 8
"""Across the map. Each is split again into four headings."""
JUDGING_FRAMES = 32
"""Of each segment."""
OUTLIER_RATIO = 2.5
"""A segment is dropped if its error is this many times that of others in the same regions."""
FEWEST_SEGMENTS = 5
"""The segments that a region needs, for its own error to count as usual."""


@torch.no_grad()
def optimize_segments(reconstruction: Reconstruction, most_frames: int = POSE_GRAPH_FRAMES) -> None:
    """Move all segments at once. Each region of the renderer may itself be out by a rigid motion,
    so only the differences between segments within a region count."""
    keyframes, view = reconstruction.keyframes(most_frames), reconstruction.view(POSE_GRAPH_ROWS)
    delta = DELTA_RADIANS * np.array([depth := reconstruction.depth(), depth, 1])
    around = torch.from_numpy(STENCIL * delta).float().to(reconstruction.device)
    systems = []
    for part in keyframes.split(PIECE_FRAMES):
        poses = (around[:, None] + reconstruction.poses_in(part)).flatten(0, 1)
        drawn = reconstruction.scene(poses, view, detailed=False).unflatten(2, (len(around), -1))
        gaps = (
            (drawn - reconstruction.target(part, view)[:, :, None])
            .permute(3, 2, 0, 1, 4)
            .flatten(2)
        )
        jacobian = torch.from_numpy(STENCIL.T).to(gaps) @ gaps
        curvature = jacobian.square().mean((1, 2), keepdim=True)
        systems.append(normal_equations(gaps.mean(1, keepdim=True), jacobian, curvature))
    information, rhs = (np.concatenate(part) for part in zip(*systems, strict=True))

    frames = reconstruction.frames_in(keyframes)
    bodies = np.column_stack(
        [
            reconstruction.odometry.segment[frames],
            _regions(reconstruction, frames) + len(reconstruction.placed),
        ]
    )
    places, information = (
        reconstruction.poses.position[frames],
        information / delta / delta[:, None],
    )
    change, _ = solve_pose_graph(bodies, places, information, rhs / delta, bodies.max() + 1)
    reconstruction.poses = change.take(reconstruction.odometry.segment).compose(
        reconstruction.poses
    )


def drop_outliers(reconstruction: Reconstruction, detailed: bool) -> None:
    """Drop the segments that are drawn much worse than others: misplaced or broken ones."""
    keyframes = reconstruction.keyframes(JUDGING_FRAMES * int(reconstruction.placed.sum()))
    logs = np.log(reconstruction.errors(keyframes, detailed).mean(1).cpu().numpy() + 1e-6)
    frames = reconstruction.frames_in(keyframes)
    segments, regions = reconstruction.odometry.segment[frames], _regions(reconstruction, frames)
    # A busy corner of the world is hard to draw for every segment, and must not lose them all.
    counted = np.bincount(np.unique(np.column_stack([regions, segments]), axis=0)[:, 0])
    local = np.asarray(ndimage.median(logs, regions, np.arange(len(counted))))
    usual = np.where(counted >= FEWEST_SEGMENTS, local, np.median(logs))
    counts = np.bincount(segments, minlength=len(reconstruction.placed)).clip(min=1)
    reconstruction.placed &= np.bincount(
        segments, logs - usual[regions], len(counts)
    ) / counts < np.log(OUTLIER_RATIO)
    require_registered(float(reconstruction.usable().mean()))


def _regions(reconstruction: Reconstruction, frames: Indices) -> Indices:
    """Labels from 0, by position and heading."""
    side = 2 * float(reconstruction.scene.reach) / REGIONS
    cells = np.floor(reconstruction.poses.take(frames).to_array() / (side, side, np.pi / 2))
    return np.unique(cells, axis=0, return_inverse=True)[1].flatten()
