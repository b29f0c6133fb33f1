"""Mending a draft's legs by what the decoder draws along them."""

import numpy as np
import torch
from scipy import ndimage

from worldclone.survey.geometry.odometry import Indices
from worldclone.survey.initialization.initializer import require_placed
from worldclone.survey.mapping.reconstruction import PIECE_FRAMES, Draft
from worldclone.survey.optim.pose_graph import relax
from worldclone.survey.photometric.align import SIMPLEX, normal_equations

STRAIGHTENING_FRAMES = 24_000
STRAIGHTENING_ROWS = 8
PROBE_RADIANS = 0.012
"""The change over which slopes are taken. Positions change by as much, seen from the walls."""
REGIONS = 8
"""Across the map. Each is split again into four headings."""
JUDGING_FRAMES = 32
"""Of each leg."""
STRAY = 2.5
"""A leg is dropped if its error is this many times that of others in the same regions."""
WITNESSES = 5
"""The legs that a region needs, for its own error to count as usual."""


@torch.no_grad()
def straighten(draft: Draft, most_frames: int = STRAIGHTENING_FRAMES) -> None:
    """Move all legs at once. Each region of the decoder may itself be out by a rigid motion, so
    only the differences between legs within a region count."""
    slots, view = draft.slots(most_frames), draft.view(STRAIGHTENING_ROWS)
    probe = PROBE_RADIANS * np.array([depth := draft.depth(), depth, 1])
    around = torch.from_numpy(SIMPLEX * probe).float().to(draft.device)
    systems = []
    for part in slots.split(PIECE_FRAMES):
        poses = (around[:, None] + draft.poses_in(part)).flatten(0, 1)
        drawn = draft.scene(poses, view, detailed=False).unflatten(2, (len(around), -1))
        gaps = (drawn - draft.target(part, view)[:, :, None]).permute(3, 2, 0, 1, 4).flatten(2)
        slopes = torch.from_numpy(SIMPLEX.T).to(gaps) @ gaps
        doubt = slopes.square().mean((1, 2), keepdim=True)
        systems.append(normal_equations(gaps.mean(1, keepdim=True), slopes, doubt))
    information, pulls = (np.concatenate(part) for part in zip(*systems, strict=True))

    frames = draft.frames_in(slots)
    bodies = np.column_stack([draft.walks.leg[frames], _regions(draft, frames) + len(draft.placed)])
    places, information = draft.poses.position[frames], information / probe / probe[:, None]
    change, _ = relax(bodies, places, information, pulls / probe, bodies.max() + 1)
    draft.poses = change.at(draft.walks.leg).then(draft.poses)


def drop_strays(draft: Draft, detailed: bool) -> None:
    """Drop the legs that are drawn much worse than others: misplaced or torn ones."""
    slots = draft.slots(JUDGING_FRAMES * int(draft.placed.sum()))
    logs = np.log(draft.errors(slots, detailed).mean(1).cpu().numpy() + 1e-6)
    frames = draft.frames_in(slots)
    legs, regions = draft.walks.leg[frames], _regions(draft, frames)
    # A busy corner of the world is hard to draw for every leg, and must not lose them all.
    witnesses = np.bincount(np.unique(np.column_stack([regions, legs]), axis=0)[:, 0])
    local = np.asarray(ndimage.median(logs, regions, np.arange(len(witnesses))))
    usual = np.where(witnesses >= WITNESSES, local, np.median(logs))
    counts = np.bincount(legs, minlength=len(draft.placed)).clip(min=1)
    draft.placed &= np.bincount(legs, logs - usual[regions], len(counts)) / counts < np.log(STRAY)
    require_placed(float(draft.usable().mean()))


def _regions(draft: Draft, frames: Indices) -> Indices:
    """Labels from 0, by position and heading."""
    side = 2 * float(draft.scene.reach) / REGIONS
    cells = np.floor(draft.poses.at(frames).table() / (side, side, np.pi / 2))
    return np.unique(cells, axis=0, return_inverse=True)[1].flatten()
