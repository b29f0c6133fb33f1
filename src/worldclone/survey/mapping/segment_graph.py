"""A photometric pose graph of rigid segments, and the rejection of outliers, for any renderer."""

import numpy as np
from scipy import ndimage

from worldclone.models.scene.renderer import Preview
from worldclone.survey.geometry.se2 import Indices
from worldclone.survey.optim.pose_graph import solve_pose_graph
from worldclone.survey.photometric.linearize import strip_factors
from worldclone.survey.reconstruction import PIECE_FRAMES, Reconstruction

POSE_GRAPH_FRAMES = 24_000
POSE_GRAPH_ROWS = 8
DELTA_RADIANS = 0.012
"""The width of the stencil. Positions change by as much, seen from the walls."""
REGIONS = 7
"""Across the map. Each is split again into four headings."""
JUDGING_FRAMES = 32
"""Of each segment."""
FEWEST_SEGMENTS = 5
"""The segments that a region needs, for its own error to count as usual."""


def optimize_segments(
    recon: Reconstruction, preview: Preview | None = None, most_frames: int = POSE_GRAPH_FRAMES
) -> None:
    """Move all rigid segments at once. Each region of the renderer may itself be out by a rigid
    motion, so only the differences between segments within a region count."""
    keyframes, preview = recon.keyframes(most_frames), preview or recon.preview(POSE_GRAPH_ROWS)
    delta = DELTA_RADIANS * np.array([depth := recon.depth(), depth, 1])
    parts = []
    for part in keyframes.split(PIECE_FRAMES):
        poses, target = recon.poses_in(part), preview.of(recon.pictures_in(part))
        strips, _ = strip_factors(preview, target, poses, np.tile(delta, (len(part), 1)), 1.0)
        parts.append([each.sum(1) for each in strips])
    information, rhs = (np.concatenate(each) for each in zip(*parts, strict=True))

    frames = recon.frames_in(keyframes)
    bodies = np.column_stack(
        [
            recon.odometry.segment[frames],
            _regions(recon, frames) + len(recon.registered),
        ]
    )
    places = recon.poses.position[frames]
    change, _ = solve_pose_graph(bodies, places, information, rhs, bodies.max() + 1)
    recon.poses = change.take(recon.odometry.segment).compose(recon.poses)


def drop_outliers(recon: Reconstruction, preview: Preview | None = None) -> None:
    """Drop the segments that are drawn much worse than others: misplaced or broken ones."""
    keyframes = recon.keyframes(JUDGING_FRAMES * int(recon.registered.sum()))
    logs = np.log(recon.errors(keyframes, preview).mean(1).cpu().numpy() + 1e-6)
    frames = recon.frames_in(keyframes)
    segments, regions = recon.odometry.segment[frames], _regions(recon, frames)
    # A busy corner of the world is hard to draw for every segment, and must not lose them all.
    counted = np.bincount(np.unique(np.column_stack([regions, segments]), axis=0)[:, 0])
    local = np.asarray(ndimage.median(logs, regions, np.arange(len(counted))))
    usual = np.where(counted >= FEWEST_SEGMENTS, local, np.median(logs))
    counts = np.bincount(segments, minlength=len(recon.registered)).clip(min=1)
    recon.registered &= np.bincount(segments, logs - usual[regions], len(counts)) / counts < np.log(
        recon.config.outliers.error_ratio
    )
    recon.require_registered()


def _regions(recon: Reconstruction, frames: Indices) -> Indices:
    """Labels from 0, by position and heading."""
    side = np.ptp(recon.poses.take(frames).to_array()[:, :2], axis=0).max() / REGIONS + 1
    cells = np.floor(recon.poses.take(frames).to_array() / (side, side, np.pi / 2))
    return np.unique(cells, axis=0, return_inverse=True)[1].flatten()
