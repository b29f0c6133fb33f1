"""From thumbnails and actions to a first map. The renderer refines it afterwards."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from worldclone import progress
from worldclone.data.episode import Floats
from worldclone.models.features import Features
from worldclone.survey.errors import NoSurvey, require_registered
from worldclone.survey.frontend.descriptors import fit_features
from worldclone.survey.frontend.image_motion import ImageMotion
from worldclone.survey.frontend.retrieval import match_frames, match_noise
from worldclone.survey.frontend.static_steps import static_thresholds
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.ransac import propose
from worldclone.survey.geometry.se2 import SE2, Indices
from worldclone.survey.initialization.global_positions import solve_positions
from worldclone.survey.initialization.incremental import Registrar, Registration
from worldclone.survey.initialization.rotation_averaging import closing, step_turns
from worldclone.survey.motion.calibration import calibrate, main_action
from worldclone.survey.motion.linear import LinearMotionModel

MAX_ACTIONS = 16
ATTEMPTS = 6
"""Maps grown from different segments. Fewer, if two come out alike."""
LEAST_CLOSED = 0.01
MOMENTUM_GAIN = 1.1
"""Momentum is likely if turns that depend on those before close this many times the loops."""
BLAND = 0.2
"""A share of the matches."""


@dataclass(frozen=True)
class Discovery:
    """Poses for the frames, and what the encoder and the camera start from."""

    odometry: Odometry
    poses: SE2
    """(N,)."""
    placed: np.ndarray
    """(L,) the segments whose poses are known."""
    motions: SE2
    stillness: float
    match_noise: float
    features: Features
    tan_half_fov: float
    """tan(half the field of view), roughly."""
    yaw: float
    """From the agent's heading to the camera's axis, roughly."""
    motion: LinearMotionModel | None = None
    """Of an agent with momentum, whose `motions` are those at full speed."""


class Initializer:
    """Thumbnails (N, 3, s, s), the action into each (-1 where a segment starts), and its change."""

    def __init__(self, small: Tensor, actions: Indices, changes: Floats, action_count: int) -> None:
        if action_count > MAX_ACTIONS:
            raise NoSurvey(f"there are more than {MAX_ACTIONS} kinds of action")
        with progress.task("matching views", 3) as advance:
            levels = static_thresholds(changes[actions >= 0])
            options = [
                Odometry(actions, (changes > s) & (actions >= 0), action_count) for s in levels
            ]
            if options[-1].moved.sum() < 64 or len(options[-1].starts) < 2:
                raise NoSurvey("there are too few steps")
            self.small, self.rough = small, ImageMotion(small, options[-1]).turns()
            self.features = fit_features(small, options[-1], self.rough)
            self.described = self.features(small)
            advance(1)
            self.matches = match_frames(self.described, options[-1])
            advance(1)
            found = [calibrate(odometry, self.matches, self.rough) for odometry in options]
            best = int(np.argmax([each.closed if each else 0 for each in found]))
            self.odometry, self.calibration, self.stillness = (
                options[best],
                found[best],
                levels[best],
            )
            advance(1)

    def strategies(self) -> list[Callable[[], Discovery]]:
        """The ways to a map, the likelier first. Each may raise `NoSurvey`."""
        odometry, turns = self.odometry, step_turns(self.odometry, self.matches, self.rough)
        if self.calibration is not None and turns is not None:
            fixed = self.calibration.motions.heading[odometry.actions] * odometry.moved
            own, plain = (closing(odometry, self.matches, each) for each in (turns, fixed))
            if own > MOMENTUM_GAIN * plain:
                return [self.with_momentum, self.with_fixed_steps]
        return [self.with_fixed_steps, self.with_momentum]

    def with_fixed_steps(self) -> Discovery:
        odometry, calibration = self.odometry, self.calibration
        if calibration is None or calibration.closed < LEAST_CLOSED:
            raise NoSurvey("no fixed motion for each action explains the views that recur")
        with progress.task("finding poses", 1) as advance:
            layout = _best_registration(
                Registrar(odometry, calibration, self.described.numpy(), self.matches)
            )
            advance(1)
        require_registered(float(layout.placed.mean()))
        poses = layout.starts.take(odometry.segment).compose(odometry.dead_reckon(layout.motions))
        camera = guess_camera(ImageMotion(self.small, odometry), calibration.motions)
        found = poses, layout.placed, layout.motions, self.stillness, calibration.noise
        return Discovery(odometry, *found, self.features, *camera)

    def with_momentum(self) -> Discovery:
        odometry = self.odometry.unblocked()
        # The closest matches are of blank walls, which look the same everywhere.
        first, second = torch.from_numpy(self.matches.T)
        gaps = (self.described[first] - self.described[second]).norm(dim=1)
        matches = self.matches[np.sort(gaps.argsort(stable=True)[int(BLAND * len(gaps)) :])]
        with progress.task("finding poses", 1) as advance:
            turns = step_turns(odometry, matches, self.rough)
            found = (
                None if turns is None else solve_positions(odometry, self.described, matches, turns)
            )
            advance(1)
        if found is None:
            raise NoSurvey("no turns explain the views that recur")
        poses, motion = found
        motions, placed = motion.steady(), np.ones(len(odometry.starts), bool)
        camera = guess_camera(ImageMotion(self.small, self.odometry.at_full_speed()), motions)
        noise = match_noise(poses, matches)
        return Discovery(
            odometry, poses, placed, motions, 0.0, noise, self.features, *camera, motion
        )


def guess_camera(flow: ImageMotion, motions: SE2) -> tuple[float, float]:
    """The spread and the yaw of `Discovery`."""
    steps, turns = motions
    turning = int(np.argmax(np.abs(turns) * flow.odometry.uses / (1 + np.abs(steps))))
    tan_half_fov = flow.tan_half_fov(turning, turns[turning])
    main = main_action(flow.odometry, motions)
    return tan_half_fov, float(np.angle(steps[main])) - flow.bearing(
        main, turns[main], tan_half_fov
    )


def _best_registration(registrar: Registrar) -> Registration:
    layouts: list[Registration] = []
    linked = np.argsort(-registrar.links.sum(1), kind="stable")
    for first in linked[:: max(1, len(linked) // (2 * ATTEMPTS))][:ATTEMPTS]:
        layouts.append(registrar.register(first))
        layouts.sort(key=lambda layout: -layout.agreement)
        if len(layouts) > 1 and _alike(layouts[0], layouts[1], registrar.tolerance):
            break
    return layouts[0]


def _alike(one: Registration, other: Registration, tolerance: float) -> bool:
    """Whether one rigid motion carries nearly every segment of one map onto the other."""
    both = one.placed & other.placed
    *_, support = propose(*one.starts.take(both), *other.starts.take(both), tolerance)
    return support.max(initial=0) > 0.95 * len(both)
