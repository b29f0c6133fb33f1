"""Bringing a registered map into shape: loop closures hold it together, free steps give its
lengths, and its own edge tells which steps were not free."""

from worldclone.survey.motion.contact_factors import staying_inside
from worldclone.survey.motion.fitting import fit_motion
from worldclone.survey.motion.fusion import StepFusion
from worldclone.survey.motion.linear import LinearMotionModel
from worldclone.survey.motion.prior import MotionPrior
from worldclone.survey.optim.frame_graph import Edges, solve_frames
from worldclone.survey.reconstruction import Reconstruction

ROUNDS = ((8, 4), (6, 4), (5, 3), (5, 2), (4, 1.5), (4, 1))
"""In each: the sigmas at which a loop closure counts a quarter, and a factor of the noise."""
LOOP_SHARE = 0.3


def straighten(recon: Reconstruction, loops: Edges) -> None:
    odometry, usable, motion = recon.odometry, recon.usable(), recon.motion
    assert recon.measured is not None
    assert isinstance(motion, LinearMotionModel)
    loops, fusion = (
        loops.among(usable),
        StepFusion(odometry, motion, recon.measured),
    )
    for sigmas, slack in ROUNDS:
        noise = recon.step_noise._replace(stride=slack * recon.step_noise.stride)
        prior = MotionPrior(
            odometry, recon.poses, motion, fusion.process_noise(noise, recon.poses, usable)
        )
        closures = loops.robust(recon.poses, sigmas, LOOP_SHARE).normal_equations(recon.poses)
        inside = staying_inside(recon.poses, usable).normal_equations()
        recon.poses = solve_frames(
            recon.poses, closures, inside, (prior.matrix(), prior.rhs.flatten())
        )
        trust = fusion.clear() * usable[:, None]
        recon.motion = fusion.motion = motion = fit_motion(
            odometry, recon.poses.increments(), trust, 3
        )
