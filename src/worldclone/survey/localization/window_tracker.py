"""Finding an agent with momentum: each frame gets a pose of its own, tied by the motion prior."""

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Actions, Floats
from worldclone.models.actions import ActionSpace
from worldclone.models.commands import LAGS
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.localization.hypotheses import BLURRED
from worldclone.survey.localization.local_search import LocalSearch
from worldclone.survey.localization.relocalizer import FITTING, SURE, Relocalizer, confidence
from worldclone.survey.localization.sequence_match import match_sequences
from worldclone.survey.localization.smoother import Clip, Paths, Smoother
from worldclone.survey.motion.contact_step import ContactModel
from worldclone.survey.optim.factors import pose_priors

SEQUENCES, SEEDS, REPAIRED = 4, 2, 5
"""The most paths: through the keyframes, from one frame that is searched for, and repaired."""
# The sigmas of the smoother's rounds, in steps.
BY_VIEWS = (0.5, 0.3, 0.15, 0.1)
SORTING = (0.1, 0.07, 0.05)
REPAIRING = (0.05, 0.04)
FINISHING = (0.04, 0.03, 0.02, 0.02)
EXTENDING = (0.07, 0.03)
VIEW_RADIANS = 0.08
"""The usual error of a view that looks alike."""
PRUNING_RATIO, RIVAL = 4.0, 1.5
"""A path with more than this many times the best one's error is not repaired, or not finished."""
INFORMATIVE_DEPTHS = (0.5, 3.0)
"""In steps. Between these, a frame counts by how far it sees."""
LONGEST_SEEDED = 32
"""In frames. A longer clip has enough keyframes that are right."""


class WindowTracker:
    def __init__(
        self, relocalizer: Relocalizer, contact_model: ContactModel, space: ActionSpace
    ) -> None:
        self.relocalizer, self.database = relocalizer, relocalizer.database
        self.smoother = Smoother(relocalizer.renderer, contact_model, space)
        self.search = LocalSearch(relocalizer.pyramid[BLURRED.pixels], contact_model)

    def locate(
        self, frames: Tensor, features: Tensor, pitches: Floats, actions: Actions
    ) -> tuple[SE2, Floats]:
        """Frames (C, H, W, 3), actions (C-1,) → the paths (K, C) that they fit, best first, and the
        confidence in each."""
        clip = Clip(
            actions, frames, pitches, self.relocalizer.usual.errors(frames), self._weights(features)
        )
        found = self._with_aliases(self._sequences(clip, features), clip)
        if found.misfit(clip) > SURE and len(frames) <= LONGEST_SEEDED:
            seeded = self._seeds(clip, features)
            if seeded.errors[0] < RIVAL * found.errors[0]:
                found = found.concatenate(self._with_aliases(seeded, clip))
        rivals = SE2.from_array(found.best(RIVAL).table)
        found = self.smoother.refine(rivals, clip, FINISHING).best(np.inf)
        return SE2.from_array(found.table), confidence(found.errors, found.misfit(clip))

    def extend(
        self, path: SE2, actions: Actions, frame: Tensor, pitch: Floats
    ) -> tuple[Floats, bool]:
        """After the poses (t,) and their actions (t,), the pose (3,) of the next frame (H, W, 3),
        and whether it fits."""
        known = path.take(slice(-LAGS, None)).to_array()
        usual = self.relocalizer.usual.errors(frame[None])
        clip = Clip(actions[-LAGS:], frame[None], pitch[None], usual, np.ones(1))
        table = np.vstack([known, self.search.ahead(known, self.smoother.odometry(clip.actions))])
        found = self.smoother.refine(SE2.from_array(table[None]), clip, EXTENDING)
        return found.table[0, -1], found.misfit(clip) < FITTING

    def _weights(self, features: Tensor) -> Floats:
        """A near wall tells little: it has aliases, and the one that is drawn best would win."""
        alike = self.database.poses[
            torch.cdist(features, self.database.features).argmin(1).cpu().numpy()
        ]
        depths = self.search.preview.view_depths(alike)
        weights = depths.clip(*INFORMATIVE_DEPTHS)
        return weights / weights.sum()

    def _sequences(self, clip: Clip, features: Tensor) -> Paths:
        free = self.smoother.motion.dead_reckon(self.smoother.odometry(clip.actions))
        sequences, anchors = match_sequences(features, self.database, free, SEQUENCES)
        views, sigmas = (
            sequences,
            np.array([self.database.noise, self.database.noise, VIEW_RADIANS]),
        )
        for sigma in BY_VIEWS:
            gaps = sequences.delta_to(views)
            weights = (anchors + 0.002)[..., None] / (sigmas**2 + gaps**2 / 3)
            sequences, _ = self.smoother.solve(
                sequences, clip.actions, pose_priors(gaps, weights), sigma
            )
        return self.smoother.refine(sequences, clip, SORTING).best(PRUNING_RATIO)

    def _seeds(self, clip: Clip, features: Tensor) -> Paths:
        """Paths that grow from the most informative frame, which the relocalizer searches for by
        itself."""
        times = np.arange(len(features))
        odometry, rest = (
            self.smoother.odometry(clip.actions),
            SE2(np.zeros(1, complex), np.zeros(1)),
        )
        t = (clip.weights * clip.usual).argmax()
        places, _ = self.relocalizer.locate(
            clip.frames[t, None], features[t, None], rest, clip.pitches[t, None], rounds=0
        )
        tables = [
            self.search.repair(np.tile(place, (len(times), 1)), times == t, odometry, clip)
            for place in places.to_array()[:SEEDS]
        ]
        return self.smoother.refine(SE2.from_array(np.stack(tables)), clip, REPAIRING).best(
            PRUNING_RATIO
        )

    def _with_aliases(self, paths: Paths, clip: Clip) -> Paths:
        """Add the best path's aliases, and place anew the frames that a path does not fit. Those
        are often the only ones that tell the aliases apart."""
        best, fitting = SE2.from_array(paths.table[0]), paths.fitting()[0]
        moves = self.relocalizer.find_aliases(
            clip.frames[fitting], best.take(fitting), clip.pitches[fitting]
        )
        if len(moves.heading):
            aliases = self.smoother.refine(
                moves.take(np.s_[:, None]).compose(best), clip, REPAIRING
            )
            paths = paths.concatenate(aliases).best(PRUNING_RATIO)
        tries = [*zip(paths.table[:REPAIRED], paths.fitting(), strict=False)]
        if len(clip.frames) <= LONGEST_SEEDED:
            # A near wall fits one period off as well, so the best path is also led on from the
            # frames that see farther.
            tries.append((tries[0][0], tries[0][1] & (clip.weights > clip.weights.max() / 2)))
        odometry = self.smoother.odometry(clip.actions)
        repaired = [
            self.search.repair(*each, odometry, clip) for each in tries if 0 < each[1].mean() < 1
        ]
        if repaired:
            paths = paths.concatenate(
                self.smoother.refine(SE2.from_array(np.stack(repaired)), clip, REPAIRING)
            )
        return paths.best(PRUNING_RATIO)
