"""Moving every frame by itself: the renderer says where it lies on the map as that stands, and the
motion model how the map should bend."""

import numpy as np
import torch

from worldclone import progress
from worldclone.survey.geometry.se2 import Indices
from worldclone.survey.mapping.warp import solve_with_warp
from worldclone.survey.motion.fitting import fit_motion, sureness
from worldclone.survey.motion.fusion import StepFusion
from worldclone.survey.motion.linear import LinearMotionModel
from worldclone.survey.motion.prior import MotionPrior
from worldclone.survey.optim.factors import UnaryFactors, bounded
from worldclone.survey.optim.robust import STUDENT_DOF
from worldclone.survey.photometric.rendered import SIGMAS, RenderedViews, as_small
from worldclone.survey.reconstruction import Reconstruction

PIECE_FRAMES = 512
ALIGNED_FRAMES = 40_000
"""Of more, not all are aligned: few in the first rounds, and half in the last."""
UPDATES = 2
CORRELATED_FRAMES = 3
"""About so many frames in a row share the renderer's errors."""
USUAL_SQUARE = 2.37
"""The median of χ² with three degrees of freedom."""


def refine_frames(recon: Reconstruction, left: int) -> None:
    """Improve the poses and the motion model, with so many more such rounds `left`.

    In all but the last the map may bend, and the renderer must then be trained again.
    """
    assert recon.measured is not None
    odometry, poses, motion = recon.odometry, recon.poses, recon.motion
    assert isinstance(motion, LinearMotionModel)
    every = max(1, min(left + 2, len(odometry) * (left + 2) // ALIGNED_FRAMES))
    factors, shown = _factors(recon, every, not left)
    damped = factors.information[shown] + np.diag(SIGMAS**-2)
    found = np.linalg.solve(damped, factors.rhs[shown, :, None])[..., 0]
    # The factors know of the pictures' noise, but not of the renderer's errors.
    trust = min(1, USUAL_SQUARE / (np.median((found * factors.rhs[shown]).sum(1)) + 1e-9))
    # What all frames share along their own axes is the camera's mount, or a coarse renderer's bias.
    turns = poses.take(shown).rotations()
    found -= turns @ np.median((turns.mT @ found[..., None])[..., 0], 0)
    columns = *found.T, np.sqrt(factors.information[shown, 2, 2])
    *moves, detail = (np.interp(range(len(odometry)), shown, each) for each in columns)
    seen, usable = poses.retract(np.column_stack(moves)), recon.usable()

    clear = StepFusion(odometry, motion, recon.measured).clear() * usable[:, None]
    motion = fit_motion(odometry, seen.increments(), sureness(detail) * clear)
    fusion = StepFusion(odometry, motion, recon.measured)
    expected = fusion.process_noise(recon.step_noise, poses, usable)
    share = trust / max(1, CORRELATED_FRAMES / every)
    for update in range(UPDATES + 1):
        gaps = poses.delta_to(seen)
        pulls = factors.times(gaps)
        # A frame that aligned to the wrong stripe must give way to its neighbours.
        squares = trust * (gaps * pulls).sum(1) / (1 if update else 10)
        weights = share * STUDENT_DOF / (STUDENT_DOF + squares / 3)
        own = UnaryFactors(factors.information * weights[:, None, None], pulls * weights[:, None])
        prior = MotionPrior(odometry, poses, motion, expected)
        bending = update == UPDATES and left
        change = solve_with_warp(prior, poses, own) if bending else prior.solve(own)
        poses = poses.retract(bounded(change) * usable[:, None])
    recon.poses, recon.motion = poses, motion


def _factors(recon: Reconstruction, every: int, fine: bool) -> tuple[UnaryFactors, Indices]:
    """(N,), and the frames that have one."""
    assert recon.renderer is not None
    views, count = RenderedViews(recon.renderer, recon.cache.overlay, fine), len(recon.odometry)
    factors = UnaryFactors(np.zeros((count, 3, 3)), np.zeros((count, 3)))
    keyframes = recon.keyframes()[int(torch.randint(every, ())) :: every]
    for part in progress.track(keyframes.split(PIECE_FRAMES), "aligning frames"):
        frames = recon.frames_in(part)
        found = views.factors(
            as_small(recon.pictures_in(part)), recon.poses.take(frames), recon.pitches()[frames]
        )
        factors.information[frames], factors.rhs[frames] = found
    return factors, recon.frames_in(keyframes)
