"""The pose codec for a vehicle on a track, whose renderer is made of stored views."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.features import changes, thumbnails
from worldclone.models.monocular_depth import PICTURE_SIDE
from worldclone.models.scene.stored_views import StoredViews
from worldclone.survey.codec import LONGEST_CONTEXT, PoseCodec
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.photometric.rendered import as_small
from worldclone.survey.track.filter import fuse, propose
from worldclone.survey.track.flow import MeanFlow


class TrackCodec(PoseCodec):
    """Its spec's `stillness` is the usual change of the picture while driving."""

    kind = "pose-on-track"

    def candidates(self, frames: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Only the best place. The last step leads to the last pose, and so tells its velocity."""
        poses, steps, sure = self._follow(frames[-LONGEST_CONTEXT:])
        latents = poses.latents()
        latents[-2:-1] = poses.take(np.s_[-1:]).compose(steps.take(np.s_[-1:]).inverse()).latents()
        latents = np.pad(latents, ((len(frames) - len(latents), 0), (0, 0)), "edge")
        return torch.from_numpy(latents[None]).to(self.motions), torch.tensor(sure[-1:]).to(
            self.motions
        )

    def encode(self, frames: Tensor, actions: Tensor) -> Tensor:
        latents = np.stack([self._follow(clip)[0].latents() for clip in frames])
        return torch.from_numpy(latents).to(frames.device)

    def _follow(self, frames: Tensor) -> tuple[SE2, SE2, Floats]:
        """Each frame's pose, the step into it, and the confidence."""
        frames, count = self._erased(frames), len(frames)
        small, keyframes = thumbnails(frames), SE2.from_array(self.view_poses.cpu().numpy())
        guesses, sure = propose(self.features(small), self.view_features, keyframes)
        drawn = self.scene.frames(
            torch.from_numpy(guesses.to_array()).to(self.motions), (PICTURE_SIDE,) * 2
        )
        flow = MeanFlow(
            np.concatenate([as_small(frames), as_small(drawn)]), cast(StoredViews, self.scene).scene
        )
        own = np.arange(count)
        moved = np.append(0, changes(small).cpu().numpy()) / self.spec.stillness
        steps = flow.steps(np.column_stack([(own - 1).clip(min=0), own]), moved)
        offsets, turns = flow.offsets(np.column_stack([count + own, own])), guesses.rotations()
        covariance = turns @ np.linalg.inv(offsets.information) @ turns.mT
        poses, speeds = fuse(steps, guesses.compose(SE2.from_array(offsets.motions)), covariance)
        return poses, SE2.from_array(steps.motions * speeds[:, None] ** (1, 1, 0)), sure
