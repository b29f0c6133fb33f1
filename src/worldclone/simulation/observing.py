"""Correcting a running state from real frames."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats, Frames
from worldclone.data.protocol import CONTEXT
from worldclone.models.motion import PLANAR
from worldclone.models.parts import Codec, Dynamics, State
from worldclone.models.scene.renderer import with_pitches
from worldclone.simulation.history import History, Moment, as_histories
from worldclone.simulation.state import CloneState
from worldclone.survey.codec import PoseCodec, as_poses
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.localization.frame_tracker import FrameTracker
from worldclone.survey.localization.relocalizer import FITTING, fit_confidence

RIGID_SIGMAS, SLIDING_SIGMAS = np.array([0.03, 0.03, 0.01]), np.array([0.05, 0.05, 0.025])
"""The error of a predicted pose, in steps and radians."""
SURE = 0.9
"""Below this confidence, the search is repeated as frames come in."""
SEARCHES = (3, 7, 11, CONTEXT)
"""In frames since the pose became doubtful. While frames do not fit, every `RETRY`-th follows."""
RETRY = 8
RECOVERY = 0.2
"""The share of the doubt that a fitting frame takes away."""
STEADY = 3
"""Seen moments in a row, from which the dynamics can tell a velocity."""


class Observer:
    """For any codec: it encodes the last frames anew, and draws those that it was not shown."""

    def __init__(self, codec: Codec, dynamics: Dynamics, no_actions: Tensor) -> None:
        """`no_actions` (1, 0) has the type, the last axis and the device of actions."""
        self.codec, self.dynamics = codec, dynamics
        self.no_actions, self.device = no_actions, no_actions.device

    def observe(self, state: CloneState, frames: Frames) -> CloneState:
        """`frames` (B, H, W, 3) have the clone's size, and are kept."""
        histories, tensors = _with_frames(state, frames), state.tensors
        for rows, length in _by_length([len(history.moments) for history in histories]):
            clips = [self._frames(histories[row].moments) for row in rows]
            actions = self._actions([histories[row] for row in rows], length)
            latents, _ = self.codec.context(self._tensor(clips), actions)
            tensors = self._restarted(tensors, rows, latents, actions)
        now = tensors["latent"].cpu().numpy().copy()
        seen = [h.seeing(*each) for h, *each in zip(histories, frames, now, strict=True)]
        return replace(state, tensors=tensors, histories=as_histories([*seen]), clips=None)

    def _frames(self, moments: tuple[Moment, ...]) -> list[Frames]:
        missing = [moment.latent for moment in moments if moment.frame is None]
        drawn = iter(self.codec.decode(self._tensor(missing)).cpu().numpy() if missing else ())
        return [next(drawn) if moment.frame is None else moment.frame for moment in moments]

    def _tensor(self, values: object) -> Tensor:
        return torch.from_numpy(np.array(values)).to(self.device)

    def _actions(self, histories: list[History], moments: int) -> Tensor:
        if moments > 1:
            return self._tensor([history.actions(moments) for history in histories])
        return self.no_actions.expand(len(histories), *self.no_actions.shape[1:])

    def _restarted(
        self, tensors: State, rows: list[int], latents: Tensor, actions: Tensor
    ) -> State:
        """Diffusion's random streams go on, or every step would draw the same noise. So does what
        earlier actions have yet to do."""
        fresh, index = self.dynamics.start(latents, actions, 0), self._tensor(rows)
        return {
            name: old if name in ("streams", "pending") else old.index_copy(0, index, fresh[name])
            for name, old in tensors.items()
        }


class PoseObserver(Observer):
    """Tracks from the predicted pose, and searches the whole map while the pose is doubtful."""

    codec: PoseCodec

    @cached_property
    def _tracker(self) -> FrameTracker:
        return FrameTracker(self.codec.relocalizer())

    def observe(self, state: CloneState, frames: Frames) -> CloneState:
        histories, tensors = _with_frames(state, frames), state.tensors
        sigmas = SLIDING_SIGMAS if "velocity" in tensors else RIGID_SIGMAS
        poses, misfits = self._tracker.track(
            self._tensor(frames), _guesses(state, histories), sigmas
        )
        latents = with_pitches(SE2.from_array(poses).latents(), poses[:, 3:])
        sure = np.ones(len(state)) if state.confidence is None else state.confidence.astype(float)
        for row, misfit in enumerate(misfits):
            tracked = histories[row].seeing(frames[row], latents[row])
            histories[row], sure[row] = self._checked(tracked, sure[row], misfit)

        tensors = tensors | {"latent": self._tensor([h.moments[-1].latent for h in histories])}
        runs = [history.seen_in_a_row() for history in histories]
        for rows, length in _by_length([min(run, STEADY) for run in runs]):
            if length == STEADY:
                past = [[m.latent for m in histories[row].moments[-length:]] for row in rows]
                actions = self._actions([histories[row] for row in rows], length)
                tensors = self._restarted(tensors, rows, self._tensor(past), actions)
        kept = as_histories([*histories])
        return CloneState(tensors, state.owner, sure.astype(np.float32), state.collided, None, kept)

    def _checked(self, history: History, sure: float, misfit: float) -> tuple[History, float]:
        """Relocalise if that is due. One bad frame amid good ones is taken for an occlusion."""
        lost, run = misfit > FITTING, history.seen_in_a_row()
        doubted = history.doubted + 1 if history.doubted or lost else 0
        if not lost and doubted > CONTEXT:
            doubted = 0
        due = doubted in SEARCHES or (doubted > CONTEXT and not doubted % RETRY)
        if due or (lost and run == 1):
            found, confidence, fit = self._relocalized(history, min(run, doubted))
            if fit < FITTING or (lost and fit < misfit):
                return found._replace(doubted=doubted * (confidence < SURE)), confidence
        if lost or not doubted:
            sure = (sure + RECOVERY * (1 - sure)) * fit_confidence(misfit)
        return history._replace(doubted=doubted), sure

    def _relocalized(self, history: History, count: int) -> tuple[History, float, float]:
        """From its last `count` frames alone: the history, its confidence, and its last misfit."""
        moments = history.moments[-count:]
        frames = self._tensor([self._frames(moments)])
        found, sure = self.codec.context(frames, self._actions([history], count))
        latents = found[0].cpu().numpy()
        misfit = self._tracker.misfits(frames[:, -1], as_poses(found[0, -1:]).cpu().numpy())
        moved = (m._replace(latent=latent) for m, latent in zip(moments, latents, strict=True))
        return History(tuple(moved)), sure.item(), misfit.item()


def _with_frames(state: CloneState, frames: Frames) -> list[History]:
    known = [None] * len(state) if state.histories is None else state.histories
    return [
        (history or History((Moment(latent, None),))).seeing(frame, latent)
        for history, frame, latent in zip(known, frames, state.latent, strict=True)
    ]


def _guesses(state: CloneState, histories: list[History]) -> Floats:
    """(B, 3, 3): the predicted pose; as if nothing had been in the way; as if all had been."""
    predicted = state.latent
    unblocked = predicted.copy()
    if "aim" in state.tensors:
        unblocked[:, :2] = state.tensors["aim"].cpu().numpy()
    before = np.array([history.moments[-2:][0].latent for history in histories])
    if "velocity" in state.tensors:
        before[:, 2:] = predicted[:, 2:]
    guesses = SE2.from_latents(np.stack([predicted, unblocked, before], 1)).to_array()
    return with_pitches(guesses, predicted[:, None, PLANAR:])


def _by_length(lengths: list[int]) -> Iterator[tuple[list[int], int]]:
    for length in set(lengths):
        yield [row for row, own in enumerate(lengths) if own == length], length
